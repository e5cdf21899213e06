#include "training/parameters.h"

#include <algorithm>

#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

constexpr StateArray kArrays[] = {StateArray::kMasters, StateArray::kFirstMoments,
                                  StateArray::kSecondMoments};

std::string nameOf(StateArray array) {
  constexpr const char* kNames[] = {"masters", "m", "v"};
  return std::string("state array ") + kNames[static_cast<size_t>(array)];
}

}  // namespace

Parameters::Parameters(Arena& arena, Processor& processor, Decoder& decoder, size_t planes)
    : processor_(processor), architecture_(decoder.architecture) {
  for (size_t index = 0; index < architecture_.matrixCount(); ++index) {
    TernaryWeights& added = decoder.addMatrix<TernaryWeights>(arena, planes);
    matrices_.push_back({&added, elements_});
    elements_ += added.rows * added.cols;
  }
  arrays_ = {arena.take<float>(elements_), arena.take<float>(elements_), arena.take<float>(elements_)};
}

AdamState Parameters::state(size_t matrix, size_t row) const {
  const size_t start = matrices_[matrix].start + row * weights(matrix).cols;
  return {arrays_.masters + start, arrays_.m + start, arrays_.v + start};
}

void Parameters::requantise(size_t matrix, size_t row, float* residual) const {
  const TernaryWeights& target = weights(matrix);
  processor_.kernels.requantise(target.trits(), row, state(matrix, row).masters, residual, target.cols);
}

bool Parameters::requantiseRows(size_t matrix, size_t first, size_t count) const {
  std::vector<float> residual(weights(matrix).cols);
  for (size_t row = first; row < first + count; ++row) requantise(matrix, row, residual.data());
  return weights(matrix).hasFiniteScales(first, count);
}

void Parameters::load(const ModelSource& source) {
  for (size_t matrix = 0; matrix < matrices_.size(); ++matrix) {
    source.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
      std::copy_n(rows, count * weights(matrix).cols, state(matrix, first).masters);
      return requantiseRows(matrix, first, count);
    });
  }
}

std::span<float> Parameters::valuesOf(const StateRange& range) const {
  if (range.count == 0) return {};
  if (range.start > elements_ || range.count > elements_ - range.start) {
    throw Failure::input(range.position.path + ": its range runs past the " + std::to_string(elements_) +
                         " elements of " + nameOf(range.array) + "; use this model's own layout");
  }
  float* const starts[] = {arrays_.masters, arrays_.m, arrays_.v};
  return {starts[static_cast<size_t>(range.array)] + range.start, range.count};
}

void Parameters::save(std::span<const StateRange> ranges) const {
  std::vector<std::span<float>> values;
  for (const StateRange& range : ranges) values.push_back(valuesOf(range));
  processor_.pool.run(ranges.size(), [&](size_t index, size_t) {
    const File file(ranges[index].position, File::Access::kWrite, nameOf(ranges[index].array));
    file.write(0, values[index].data(), values[index].size_bytes());
  });
}

void Parameters::checkCoverage(std::span<const StateRange> ranges) const {
  for (StateArray array : kArrays) {
    std::vector<const StateRange*> sorted;
    for (const StateRange& range : ranges) {
      if (range.array == array && !valuesOf(range).empty()) sorted.push_back(&range);
    }
    std::ranges::sort(sorted, {}, &StateRange::start);
    size_t covered = 0;
    bool adjoining = true;
    for (const StateRange* range : sorted) {
      adjoining &= range->start == covered;
      covered += range->count;
    }
    if (adjoining && covered == elements_) continue;
    throw Failure::input("the checkpoint does not hold each of the " + std::to_string(elements_) +
                         " elements of " + nameOf(array) + " exactly once; use a checkpoint of this model");
  }
}

void Parameters::restore(std::span<const StateRange> ranges) {
  constexpr size_t kPieceElements = size_t{1} << 17;
  for (const StateRange& range : ranges) {
    const File file(range.position, File::Access::kRead, nameOf(range.array));
    const std::span<float> values = valuesOf(range);
    processor_.pool.runRanges(values.size(), kPieceElements, [&](size_t first, size_t count, size_t) {
      const std::span<float> piece = values.subspan(first, count);
      file.read(first * sizeof(float), piece.data(), piece.size_bytes());
      if (!allFinite(piece)) file.refuse("holds a non-finite value");
    });
  }
  for (size_t matrix = 0; matrix < matrices_.size(); ++matrix) {
    processor_.pool.runRanges(weights(matrix).rows, kPanel, [&](size_t first, size_t count, size_t) {
      if (requantiseRows(matrix, first, count)) return;
      throw Failure::input("the checkpoint's " + architecture_.matrixShape(matrix).name +
                           " holds values too large to quantise; use an earlier checkpoint");
    });
  }
}

}  // namespace tritium
