#include "training/ladder_parameters.h"

#include "model/ladder_tensor.h"
#include "support/failure.h"

namespace tritium {

LadderParameters::LadderParameters(Arena& arena, Processor& processor, Decoder& decoder, float gainRate)
    : Parameters(arena, processor, decoder.architecture,
                 decoder.architecture.matrixRows() + NormGains::count(decoder.architecture)),
      gainRate_(gainRate),
      rows_(architecture().matrixRows()),
      startScales_(arena.allocate<float>(rows_)),
      gainGradients_(arena.allocate<float>(rows_)),
      norms_(arena, processor, decoder, state(), start(architecture().matrixCount()) + rows_) {
  for (size_t index = 0, firstRow = 0; index < architecture().matrixCount(); ++index) {
    matrices_.push_back({&decoder.addMatrix<LadderWeights>(arena), firstRow});
    firstRow += matrices_.back().weights->rows;
  }
}

AdamState LadderParameters::rowState(size_t matrix, size_t row) const {
  return state().at(start(matrix) + row * matrices_[matrix].weights->cols);
}

AdamState LadderParameters::gainState(size_t matrix, size_t row) const {
  return state().at(start(matrices_.size()) + matrices_[matrix].firstRow + row);
}

AdamStep LadderParameters::gainStep(const Update& update) const {
  AdamSettings undecayed = update.adam;
  undecayed.weightDecay = 0;
  return undecayed.at(update.step, update.lr * gainRate_);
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
  std::fill_n(gainState(0, 0).masters, rows_, 1.0f);
  norms_.load();
}

bool LadderParameters::requantiseRows(size_t matrix, size_t first, size_t count) {
  const auto& [weights, firstRow] = matrices_[matrix];
  bool finite = true;
  for (size_t row = first; row < first + count; ++row) {
    float* masters = rowState(matrix, row).masters;
    weights->setLevels(processor_.kernels, row, masters);
    float& gain = *gainState(matrix, row).masters;
    if (gain < 0) gain = 0;
    const float scale = weights->scales()[row] =
        halfToFloat(floatToHalf(startScales_[firstRow + row] * gain));
    finite &= std::isfinite(scale) && allFinite({masters, weights->cols});
  }
  return finite;
}

void LadderParameters::quantiserBackward(size_t matrix, size_t first, Matrix gradient) {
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
  clipAndStep(kernels, gainState(matrix, first),
              {gainGradients_ + matrices_[matrix].firstRow + first, gradient.rows}, update.clip,
              gainStep(update));
  const AdamStep step = update.adam.at(update.step, update.lr);
  bool finite = true;
  for (size_t row = 0; row < gradient.rows; ++row) {
    clipAndStep(kernels, rowState(matrix, first + row), {gradient.row(row), gradient.cols}, update.clip,
                step);
    finite &= requantiseRows(matrix, first + row, 1);
  }
  return finite;
}

double LadderParameters::squaredGainGradient() const {
  double total = norms_.squaredGradient();
  for (double gradient : std::span(gainGradients_, rows_)) total += gradient * gradient;
  return total;
}

ExportStatistics LadderParameters::exportTo(std::span<const FilePosition> targets) const {
  const size_t norms = architecture().residualNormCount();
  if (targets.size() != matrices_.size() + norms) {
    throw Failure::input("export was given " + std::to_string(targets.size()) + " targets for " +
                         std::to_string(matrices_.size()) + " matrices and " + std::to_string(norms) +
                         " norms; give one for each");
  }
  for (size_t matrix = 0; matrix < matrices_.size(); ++matrix) {
    const LadderWeights& weights = *matrices_[matrix].weights;
    const File file(targets[matrix], File::Access::kWrite,
                    "tensor " + architecture().matrixShape(matrix).name);
    writeLadder(processor_.pool, file, weights.planes(), weights.scales(), rowState(matrix, 0).masters,
                weights.cols);
  }
  norms_.exportTo(targets.last(norms));
  return {.reconstructionElementCount = start(matrices_.size())};
}

}  // namespace tritium
