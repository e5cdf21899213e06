#pragma once

#include "model/ladder_weights.h"
#include "training/gain_parameters.h"

namespace tritium {

// Ladder training. Masters are in units of their row's scale, which is the calibrated scale times a trained
// gain, rounded to f16.
class LadderParameters final : public GainParameters {
 public:
  // Adds every matrix to the decoder.
  LadderParameters(Arena& arena, Processor& processor, Decoder& decoder, float gainRate);

  void load(const ModelSource& source) override;
  void quantiserBackward(size_t matrix, size_t firstRow, Matrix gradient, OutputMode mode) override;
  bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) override;

 private:
  struct Entry {
    LadderWeights* weights;
    size_t firstRow;  // among the rows of all matrices
  };

  void writeMatrix(size_t matrix, const FilePosition& target) const override;
  bool requantiseRows(size_t matrix, size_t first, size_t count) override;
  AdamState rowState(size_t matrix, size_t row) const;

  std::vector<Entry> matrices_;
};

}  // namespace tritium
