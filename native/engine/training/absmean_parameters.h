#pragma once

#include "training/parameters.h"

namespace tritium {

// Absmean training: the masters are f32 weights, and each row is requantised after every update.
class AbsmeanParameters final : public Parameters {
 public:
  // Adds every matrix to the decoder.
  AbsmeanParameters(Arena& arena, Processor& processor, Decoder& decoder, size_t planes);

  void load(const ModelSource& source) override;
  // Quantises the masters again, in the format's order of summation, and writes them as salt rows.
  ExportStatistics exportTo(std::span<const FilePosition> targets) const override;
  bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) override;

 private:
  bool requantiseRows(size_t matrix, size_t first, size_t count) override;
  AdamState rowState(size_t matrix, size_t row) const {
    return state().at(start(matrix) + row * matrices_[matrix]->cols);
  }
  // residual[cols] is scratch.
  void requantise(size_t matrix, size_t row, float* residual) const;

  size_t planes_;
  std::vector<TernaryWeights*> matrices_;
};

}  // namespace tritium
