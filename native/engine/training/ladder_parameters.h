#pragma once

#include "model/ladder_weights.h"
#include "training/norm_gains.h"

namespace tritium {

// Masters count in levels, and a row's scale is its calibrated one times a gain, rounded to f16. In the
// state the masters are followed by the gains of every row, and those by the gains of the norms.
class LadderParameters final : public Parameters {
 public:
  // Adds every matrix to the decoder.
  LadderParameters(Arena& arena, Processor& processor, Decoder& decoder, float gainRate);

  void load(const ModelSource& source) override;
  // Writes the very levels, scales and norms that training computes with.
  ExportStatistics exportTo(std::span<const FilePosition> targets) const override;

  void chainRows(size_t matrix, size_t firstRow, Matrix gradient) override;
  bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) override;
  void takeNorm(size_t norm, Matrix outputGradient, Matrix input, Mode mode) override {
    norms_.take(norm, outputGradient, input, mode);
  }
  double squaredGainGradient() const override;
  bool updateNorms(const Update& update) override { return norms_.update(update.clip, gainStep(update)); }

 private:
  struct Entry {
    LadderWeights* weights;
    size_t firstRow;  // among the rows of all matrices
  };

  bool refitRows(size_t matrix, size_t first, size_t count) override;
  bool refitNorms() override { return norms_.refit(); }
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
