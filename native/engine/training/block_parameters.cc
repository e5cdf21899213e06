#include "training/block_parameters.h"

#include <algorithm>

#include "support/failure.h"

namespace tritium {
namespace {

// Memory may be measured before calibration has chosen the grids. It then assumes a scale for every 32
// weights.
BlockGrid gridOf(const ModelSource& source, size_t matrix) {
  const TensorSource* tensor = source.findMatrix(matrix);
  if (tensor && tensor->encoding == Encoding::kBlocks) return tensor->grid;
  return {.levels = {0, 1},
          .blockSize = 32,
          .groupSize = 32,
          .minMultiplier = 1,
          .maxMultiplier = 1,
          .maxOffsetMultiplier = 0};
}

size_t gainCount(const BlockGrid& grid, const MatrixShape& shape) {
  return shape.rows * grid.blocks(shape.cols) * (grid.hasOffsets() ? 2 : 1);
}

size_t gainCount(const ModelSource& source, const Architecture& architecture) {
  size_t count = 0;
  for (size_t matrix = 0; matrix < architecture.matrixCount(); ++matrix) {
    count = std::min(count + gainCount(gridOf(source, matrix), architecture.matrixShape(matrix)),
                     kMaxStateElements);
  }
  return count;
}

// gradients[blocks] (+)= sign * starts[block] * the sum over its groups of multipliers[group] * sums[group]
template <typename Multiplier>
void addGainGradients(float* gradients, const float* starts, float sign, const Multiplier* multipliers,
                      std::span<const float> sums, size_t groupsPerBlock, OutputMode mode) {
  for (size_t first = 0; first < sums.size(); first += groupsPerBlock, ++gradients, ++starts) {
    float total = 0;
    for (size_t group = first; group < std::min(sums.size(), first + groupsPerBlock); ++group) {
      total += multipliers[group] * sums[group];
    }
    *gradients = (mode == OutputMode::kAccumulate ? *gradients : 0) + sign * *starts * total;
  }
}

}  // namespace

BlockParameters::BlockParameters(Arena& arena, Processor& processor, Decoder& decoder,
                                 const ModelSource& source, float gainRate, bool trainsCodes)
    : GainParameters(arena, processor, decoder, trainsCodes, gainCount(source, decoder.architecture),
                     gainRate) {
  for (size_t index = 0, firstGain = 0; index < architecture().matrixCount(); ++index) {
    BlockWeights& weights = decoder.addMatrix<BlockWeights>(arena, gridOf(source, index));
    matrices_.push_back({&weights, firstGain});
    firstGain += gainCount(weights.grid, architecture().matrixShape(index));
  }
}

AdamState BlockParameters::rowState(size_t matrix, size_t row) const {
  return state().at(start(matrix) + row * matrices_[matrix].weights->cols);
}

void BlockParameters::load(const ModelSource& source) {
  if (source.widening)
    throw Failure::input("a block student cannot be widened; widen the model as it is calibrated");
  for (size_t matrix = 0; matrix < matrices_.size(); ++matrix) {
    const std::string name = architecture().matrixShape(matrix).name;
    if (source.tensor(name).encoding != Encoding::kBlocks) {
      throw Failure::input("tensor " + name +
                           " is not blocks, as a block student needs; calibrate the model first");
    }
    const Entry& entry = matrices_[matrix];
    BlockWeights& weights = *entry.weights;
    weights.load(processor_, source, matrix, hasMasters() ? rowState(matrix, 0).masters : nullptr);
    std::transform(weights.scales(0), weights.scales(weights.rows), startScales_ + entry.scaleGains(0),
                   halfToFloat);
    if (!weights.grid.hasOffsets()) continue;
    std::transform(weights.offsets(0), weights.offsets(weights.rows), startScales_ + entry.offsetGains(0),
                   halfToFloat);
  }
  resetGains();
}

bool BlockParameters::applyGains(uint16_t* halves, size_t first, size_t count) const {
  const float* gains = gainState(first).masters;
  bool finite = true;
  for (size_t i = 0; i < count; ++i) {
    halves[i] = floatToSignedHalf(startScales_[first + i] * gains[i]);
    finite &= isFiniteHalf(halves[i]);
  }
  return finite;
}

bool BlockParameters::requantiseRows(size_t matrix, size_t first, size_t count) {
  const Entry& entry = matrices_[matrix];
  BlockWeights& weights = *entry.weights;
  bool finite = applyGains(weights.scales(first), entry.scaleGains(first), count * weights.blocks);
  if (weights.grid.hasOffsets())
    finite &= applyGains(weights.offsets(first), entry.offsetGains(first), count * weights.blocks);
  for (size_t row = first; row < first + count; ++row) {
    weights.refreshGroups(row);
    if (!hasMasters()) continue;
    float* masters = rowState(matrix, row).masters;
    weights.setCodes(processor_.kernels, row, masters);
    finite &= allFinite({masters, weights.cols});
  }
  return finite;
}

void BlockParameters::quantiserBackward(size_t matrix, size_t first, Matrix gradient, OutputMode mode) {
  const Entry& entry = matrices_[matrix];
  const BlockWeights& weights = *entry.weights;
  const BlockGrid& grid = weights.grid;
  const float gap = grid.meanGap();
  std::vector<int8_t> levels(weights.cols);
  std::vector<float> dots(weights.groups);
  std::vector<float> sums(weights.groups);
  for (size_t row = first; row < first + gradient.rows; ++row) {
    float* values = gradient.row(row - first);
    weights.copyLevels(levels.data(), row);
    processor_.kernels.groupSums(dots.data(), grid.hasOffsets() ? sums.data() : nullptr, values,
                                 levels.data(), weights.groups, grid.groupSize);
    const size_t scales = entry.scaleGains(row);
    addGainGradients(gainGradients_ + scales, startScales_ + scales, 1, weights.multipliers(row), dots,
                     grid.groupsPerBlock(), mode);
    if (grid.hasOffsets()) {
      const size_t offsets = entry.offsetGains(row);
      addGainGradients(gainGradients_ + offsets, startScales_ + offsets, -1, weights.offsetMultipliers(row),
                       sums, grid.groupsPerBlock(), mode);
    }
    if (!hasMasters()) continue;
    for (size_t group = 0; group < weights.groups; ++group, values += grid.groupSize) {
      const float factor = weights.step(row, group) * gap;
      for (float& value : std::span(values, grid.groupSize)) value *= factor;
    }
  }
}

bool BlockParameters::updateRows(size_t matrix, size_t first, Matrix gradient, const Update& update) {
  const Entry& entry = matrices_[matrix];
  const size_t gains = gradient.rows * entry.weights->blocks;
  updateGains(entry.scaleGains(first), gains, update);
  if (entry.weights->grid.hasOffsets()) updateGains(entry.offsetGains(first), gains, update);
  if (!hasMasters()) return requantiseRows(matrix, first, gradient.rows);

  // Decay would pull every code towards the lowest level, rather than towards a weight of zero.
  const AdamStep step = update.adam.withoutDecay().at(update.step, update.lr);
  bool finite = true;
  for (size_t row = 0; row < gradient.rows; ++row) {
    clipAndStep(processor_.kernels, rowState(matrix, first + row), {gradient.row(row), gradient.cols},
                update.clip, step);
    finite &= requantiseRows(matrix, first + row, 1);
  }
  return finite;
}

void BlockParameters::writeMatrix(size_t matrix, const FilePosition& target) const {
  matrices_[matrix].weights->write(processor_.pool, target, architecture().matrixShape(matrix));
}

}  // namespace tritium
