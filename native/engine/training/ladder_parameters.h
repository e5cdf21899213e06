#pragma once

#include "model/ladder_weights.h"
#include "training/norm_gains.h"

namespace tritium {

// Ladder training. Masters are in units of their row's scale, which is the calibrated scale times a trained
// gain, rounded to f16. The state holds the masters, then the rows' gains, then the norms' gains.
class LadderParameters final : public Parameters {
 public:
  // Adds every matrix to the decoder.
  LadderParameters(Arena& arena, Processor& processor, Decoder& decoder, float gainRate);

  void load(const ModelSource& source) override;
  // Writes exactly the levels, scales and norms that training computes with.
  ExportStatistics exportTo(std::span<const FilePosition> targets) const override;

  void quantiserBackward(size_t matrix, size_t firstRow, Matrix gradient) override;
  bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) override;
  void onNormGradient(size_t norm, Matrix outputGradient, Matrix input, OutputMode mode) override {
    norms_.accumulateGradient(norm, outputGradient, input, mode);
  }
  double squaredGainGradient() const override;
  bool updateNorms(const Update& update) override { return norms_.update(update.clip, gainStep(update)); }

 private:
  struct Entry {
    LadderWeights* weights;
    size_t firstRow;  // among the rows of all matrices
  };

  bool requantiseRows(size_t matrix, size_t first, size_t count) override;
  bool recomputeNorms() override { return norms_.recompute(); }
  AdamStep gainStep(const Update& update) const;
  AdamState rowState(size_t matrix, size_t row) const;
  AdamState gainState(size_t matrix, size_t row) const;

  float gainRate_;
  size_t rows_;
  float* startScales_;    // [rows_]
  float* gainGradients_;  // [rows_]
  NormGains norms_;
  std::vector<Entry> matrices_;
};

}  // namespace tritium
