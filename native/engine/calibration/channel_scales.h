// Rescales a model's channels before rounding, as in AWQ, and leaves its function unchanged. A column's
// weights are multiplied by its scale, and the norm weight or the row of `up` that feeds it is divided by it.
// The columns of a block share a step, so a sensitive column gains precision at its neighbours' expense.
#pragma once

#include <span>
#include <vector>

#include "calibration/sensitivities.h"
#include "model/source.h"

namespace tritium {

class ChannelScales {
 public:
  // Reads every layer once.
  ChannelScales(Processor& processor, const ModelSource& source, const Sensitivities& sensitivities,
                float floorOfMedian);

  // All ones for the embedding, the head and attention's output, whose inputs cannot be rescaled alone.
  std::span<const float> ofColumns(size_t matrix) const {
    return byHessian_[sensitivities_.hessianIndex(matrix)];
  }
  // What a row is divided by.
  float ofRow(size_t matrix, size_t row) const;

  // Like ModelSource::readMatrix, with the columns multiplied and the rows not yet divided.
  void readMatrix(size_t matrix, const ModelSource::RowConsumer& consume) const;
  // Writes one norm of the residual stream, divided, as f32.
  void writeNorm(size_t norm, const FilePosition& target) const;

 private:
  void addSquares(std::span<double> squares, size_t matrix) const;

  Processor& processor_;
  const ModelSource& source_;
  const Architecture architecture_;
  const Sensitivities& sensitivities_;
  std::vector<std::vector<float>> byHessian_;
};

}  // namespace tritium
