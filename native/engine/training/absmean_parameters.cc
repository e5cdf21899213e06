#include "training/absmean_parameters.h"

#include <algorithm>

#include "training/export.h"

namespace tritium {

AbsmeanParameters::AbsmeanParameters(Arena& arena, Processor& processor, Decoder& decoder, size_t planes)
    : Parameters(arena, processor, decoder.architecture, true, 0), planes_(planes) {
  for (size_t index = 0; index < architecture().matrixCount(); ++index) {
    matrices_.push_back(&decoder.addMatrix<TernaryWeights>(arena, planes));
  }
}

void AbsmeanParameters::load(const ModelSource& source) {
  for (size_t matrix = 0; matrix < matrices_.size(); ++matrix) {
    source.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
      std::copy_n(rows, count * matrices_[matrix]->cols, rowState(matrix, first).masters);
      return requantiseRows(matrix, first, count);
    });
  }
}

ExportStatistics AbsmeanParameters::exportTo(std::span<const FilePosition> targets) const {
  return exportSaltRows(processor_.pool, *this, planes_, targets);
}

void AbsmeanParameters::requantise(size_t matrix, size_t row, float* residual) const {
  const TernaryWeights& target = *matrices_[matrix];
  processor_.kernels.requantise(target.trits(), row, rowState(matrix, row).masters, residual, target.cols);
}

bool AbsmeanParameters::requantiseRows(size_t matrix, size_t first, size_t count) {
  std::vector<float> residual(matrices_[matrix]->cols);
  for (size_t row = first; row < first + count; ++row) requantise(matrix, row, residual.data());
  return matrices_[matrix]->hasFiniteScales(first, count);
}

bool AbsmeanParameters::updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) {
  const AdamStep step = update.adam.at(update.step, update.lr);
  for (size_t row = 0; row < gradient.rows; ++row) {
    clipAndStep(processor_.kernels, rowState(matrix, firstRow + row), {gradient.row(row), gradient.cols},
                update.clip, step);
    // The row's gradient is no longer needed, so it serves as scratch.
    requantise(matrix, firstRow + row, gradient.row(row));
  }
  return matrices_[matrix]->hasFiniteScales(firstRow, gradient.rows);
}

}  // namespace tritium
