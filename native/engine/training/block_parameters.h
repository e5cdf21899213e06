#pragma once

#include "blocks/block_weights.h"
#include "training/gain_parameters.h"

namespace tritium {

// Training on block grids. Each block's scale and offset is its calibrated value times a trained gain,
// rounded to f16. Masters count in codes, and exist only if the codes train.
class BlockParameters final : public GainParameters {
 public:
  // Adds every matrix to the decoder, on the grid that `source` gives it.
  BlockParameters(Arena& arena, Processor& processor, Decoder& decoder, const ModelSource& source,
                  float gainRate, bool trainsCodes);

  void load(const ModelSource& source) override;
  void quantiserBackward(size_t matrix, size_t firstRow, Matrix gradient, OutputMode mode) override;
  bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) override;

 private:
  // A matrix has the gains of all its scales, and then those of any offsets.
  struct Entry {
    BlockWeights* weights;
    size_t firstGain;

    size_t scaleGains(size_t row) const { return firstGain + row * weights->blocks; }
    size_t offsetGains(size_t row) const { return scaleGains(weights->rows + row); }
  };

  void writeMatrix(size_t matrix, const FilePosition& target) const override;
  bool requantiseRows(size_t matrix, size_t first, size_t count) override;
  // Sets halves[count] = f16(start * gain), from gain `first` on. Returns false if one is not finite.
  bool applyGains(uint16_t* halves, size_t first, size_t count) const;
  AdamState rowState(size_t matrix, size_t row) const;

  std::vector<Entry> matrices_;
};

}  // namespace tritium
