#include "training/ladder_parameters.h"

#include "model/ladder_tensor.h"
#include "support/failure.h"

namespace tritium {

LadderParameters::LadderParameters(Arena& arena, Processor& processor, Decoder& decoder, float gainRate)
    : GainParameters(arena, processor, decoder, true, decoder.architecture.matrixRows(), gainRate) {
  for (size_t index = 0, firstRow = 0; index < architecture().matrixCount(); ++index) {
    matrices_.push_back({&decoder.addMatrix<LadderWeights>(arena), firstRow});
    firstRow += matrices_.back().weights->rows;
  }
}

AdamState LadderParameters::rowState(size_t matrix, size_t row) const {
  return state().at(start(matrix) + row * matrices_[matrix].weights->cols);
}

void LadderParameters::load(const ModelSource& source) {
  if (source.widening)
    throw Failure::input("a ladder student cannot be widened; widen the model as it is calibrated");
  for (size_t matrix = 0; matrix < matrices_.size(); ++matrix) {
    const std::string name = architecture().matrixShape(matrix).name;
    if (source.tensor(name).encoding != Encoding::kLadderStart) {
      throw Failure::input("tensor " + name +
                           " is not ladder-start, as a ladder student needs; calibrate the model first");
    }
    const auto& [weights, firstRow] = matrices_[matrix];
    weights->load(processor_, source, matrix, rowState(matrix, 0).masters);
    std::copy_n(weights->scales(), weights->rows, startScales_ + firstRow);
  }
  resetGains();
}

bool LadderParameters::requantiseRows(size_t matrix, size_t first, size_t count) {
  const auto& [weights, firstRow] = matrices_[matrix];
  bool finite = true;
  for (size_t row = first; row < first + count; ++row) {
    float* masters = rowState(matrix, row).masters;
    weights->setLevels(processor_.kernels, row, masters);
    float& gain = *gainState(firstRow + row).masters;
    if (gain < 0) gain = 0;
    const float scale = weights->scales()[row] =
        halfToFloat(floatToHalf(startScales_[firstRow + row] * gain));
    finite &= std::isfinite(scale) && allFinite({masters, weights->cols});
  }
  return finite;
}

void LadderParameters::quantiserBackward(size_t matrix, size_t first, Matrix gradient, OutputMode) {
  const auto& [weights, firstRow] = matrices_[matrix];
  for (size_t row = first; row < first + gradient.rows; ++row) {
    const float scaleGradient =
        processor_.kernels.levelsBackward(gradient.row(row - first), rowState(matrix, row).masters,
                                          gradient.cols, weights->top(row), weights->scales()[row]);
    gainGradients_[firstRow + row] = startScales_[firstRow + row] * scaleGradient;
  }
}

bool LadderParameters::updateRows(size_t matrix, size_t first, Matrix gradient, const Update& update) {
  const Kernels& kernels = processor_.kernels;
  updateGains(matrices_[matrix].firstRow + first, gradient.rows, update);
  const AdamStep step = update.adam.at(update.step, update.lr);
  bool finite = true;
  for (size_t row = 0; row < gradient.rows; ++row) {
    clipAndStep(kernels, rowState(matrix, first + row), {gradient.row(row), gradient.cols}, update.clip,
                step);
    finite &= requantiseRows(matrix, first + row, 1);
  }
  return finite;
}

void LadderParameters::writeMatrix(size_t matrix, const FilePosition& target) const {
  const LadderWeights& weights = *matrices_[matrix].weights;
  const File file(target, File::Access::kWrite, "tensor " + architecture().matrixShape(matrix).name);
  writeLadder(processor_.pool, file, weights.planes(), weights.scales(), rowState(matrix, 0).masters,
              weights.cols);
}

}  // namespace tritium
