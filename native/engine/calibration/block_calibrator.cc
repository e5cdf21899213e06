#include "calibration/block_calibrator.h"

#include <algorithm>
#include <numeric>

#include "calibration/block_rounding.h"
#include "support/failure.h"

namespace tritium {
namespace {

// More than the ladder's, since the search among candidates fits the calibration text more closely.
constexpr Damping kDamping{.ofElement = 0.3f, .ofMedian = 0.2f};
// A damage estimate rounds one row in this many, and at least kMinSampledRows.
constexpr size_t kRowsPerSample = 64;
constexpr size_t kMinSampledRows = 2 * kPanel;

size_t sampleSize(size_t rows) { return std::max(kMinSampledRows, rows / kRowsPerSample); }

// The sum over the sampled rows of weight * loss estimates that of rowWeight * loss over all rows.
struct RowSample {
  std::vector<size_t> rows;
  std::vector<double> weights;
};

// Draws rows at even intervals of their running sum of rowWeight * squaredNorm, to which a row's loss is
// about proportional. A small matrix is taken whole.
RowSample sampleRows(std::span<const double> rowWeights, std::span<const double> squaredNorms) {
  const size_t size = sampleSize(rowWeights.size());
  const double interval =
      std::inner_product(rowWeights.begin(), rowWeights.end(), squaredNorms.begin(), 0.0) / size;
  RowSample sample;
  double reached = 0;
  for (size_t row = 0, drawn = 0; row < rowWeights.size() && interval > 0; ++row) {
    reached += rowWeights[row] * squaredNorms[row];
    const size_t before = drawn;
    while (drawn < size && (drawn + 0.5) * interval < reached) ++drawn;
    const bool isWhole = rowWeights.size() <= size;
    if (drawn == before && !isWhole) continue;
    sample.rows.push_back(row);
    sample.weights.push_back(isWhole ? rowWeights[row] : (drawn - before) * interval / squaredNorms[row]);
  }
  return sample;
}

}  // namespace

BlockCalibrator::BlockCalibrator(Processor& processor, const ModelSource& source, size_t length,
                                 Compute compute)
    : processor_(processor),
      source_(source),
      architecture_(source.loaded()),
      observer_(processor, source, length, compute) {}

size_t BlockCalibrator::peakBytes(Processor& processor, const ModelSource& source, size_t length,
                                  Compute compute) {
  const Architecture architecture = source.loaded();
  const size_t widest = architecture.widestInput();
  Arena factor(Arena::Mode::kMeasure);
  factor.matrix(widest, widest);
  const size_t sampled =
      std::max(sampleSize(architecture.vocab) * architecture.hidden, sampleSize(widest) * widest);
  const size_t rounding = factor.bytes() + sampled * sizeof(float) + architecture.vocab * sizeof(double);
  // Each thread has its stack, and a panel of rows as read, as sorted, as errors and as codes.
  constexpr size_t kStackBytes = size_t{1} << 20;
  const size_t threads = processor.pool.size() * (kStackBytes + 4 * kPanel * widest * sizeof(float));
  const Observer::Memory observing = Observer::measure(processor, source, length, compute);
  return observing.sensitivities + std::max(observing.model, rounding) + threads;
}

MatrixShape BlockCalibrator::checkedShape(size_t matrix, std::span<const BlockGrid> grids) const {
  if (matrix >= architecture_.matrixCount()) {
    throw Failure::input("the model has no matrix " + std::to_string(matrix) + "; give an index below " +
                         std::to_string(architecture_.matrixCount()));
  }
  const MatrixShape shape = architecture_.matrixShape(matrix);
  for (const BlockGrid& grid : grids) requireWholeGroups(grid, shape);
  return shape;
}

BlockCalibrator::FeedbackKey BlockCalibrator::feedbackKey(size_t matrix, const BlockGrid& grid) {
  return {observer_.finish().hessianIndex(matrix), grid.blockSize, grid.groupSize};
}

const ErrorFeedback& BlockCalibrator::feedbackFor(const FeedbackKey& key) {
  if (feedback_ && key == key_) return *feedback_;
  if (factor_.data == nullptr)
    factor_ = arena_.matrix(architecture_.widestInput(), architecture_.widestInput());
  const SymmetricMatrix& hessian = observer_.finish().hessians()[key.hessian];
  key_ = key;
  return feedback_.emplace(processor_, hessian,
                           factor_.rowRange(0, hessian.size()).colRange(0, hessian.size()),
                           ErrorFeedback::Settings{kDamping, key.blockSize, key.groupSize});
}

std::vector<double> BlockCalibrator::estimateDamage(size_t matrix, std::span<const BlockGrid> grids) {
  const MatrixShape shape = checkedShape(matrix, grids);
  const std::span<const double> rowWeights = observer_.finish().rowWeights(matrix);
  const size_t cols = shape.cols;
  std::vector<double> squaredNorms(shape.rows);
  source_.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    for (size_t row = first; row < first + count; ++row, rows += cols) {
      squaredNorms[row] = processor_.kernels.dot(rows, rows, cols);
      if (!std::isfinite(squaredNorms[row])) return false;
    }
    return true;
  });
  const RowSample sample = sampleRows(rowWeights, squaredNorms);
  const size_t size = sample.rows.size();
  std::vector<float> sampled(size * cols);
  source_.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    size_t index = std::ranges::lower_bound(sample.rows, first) - sample.rows.begin();
    for (; index < size && sample.rows[index] < first + count; ++index) {
      std::copy_n(rows + (sample.rows[index] - first) * cols, cols, &sampled[index * cols]);
    }
    return true;
  });

  // Grids that share a factorisation are rounded together.
  std::vector<float> losses(grids.size() * size);
  std::vector<size_t> pending(grids.size());
  std::iota(pending.begin(), pending.end(), 0);
  while (!pending.empty()) {
    const FeedbackKey key = feedbackKey(matrix, grids[pending[0]]);
    const auto alike =
        std::ranges::partition(pending, [&](size_t grid) { return feedbackKey(matrix, grids[grid]) != key; });
    const ErrorFeedback& feedback = feedbackFor(key);
    processor_.pool.run(alike.size() * ceilDiv(size, kPanel), [&](size_t task, size_t) {
      const size_t grid = alike[task % alike.size()];
      const size_t first = task / alike.size() * kPanel;
      const RoundedRows rounded = roundToGrid(processor_.kernels, feedback, grids[grid],
                                              &sampled[first * cols], std::min(kPanel, size - first));
      std::ranges::copy(rounded.losses, &losses[grid * size + first]);
    });
    pending.erase(alike.begin(), alike.end());
  }

  std::vector<double> damages;
  for (size_t grid = 0; grid < grids.size(); ++grid) {
    const double total =
        std::inner_product(sample.weights.begin(), sample.weights.end(), losses.data() + grid * size, 0.0);
    if (!std::isfinite(total))
      throw Failure::input("tensor " + shape.name +
                           " holds values too large to quantise; check the model's weights");
    damages.push_back(total / 2 / observer_.observedTokens());
  }
  return damages;
}

void BlockCalibrator::quantise(size_t matrix, const BlockGrid& grid, const FilePosition& target,
                               bool hasRemainders) {
  const BlockFile file(target, File::Access::kWrite, checkedShape(matrix, {&grid, 1}), grid, hasRemainders);
  const ErrorFeedback& feedback = feedbackFor(feedbackKey(matrix, grid));
  source_.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    const RoundedRows rounded = roundToGrid(processor_.kernels, feedback, grid, rows, count);
    if (!allFinite(rounded.losses)) return false;
    file.write(first, rounded.blocks);
    return true;
  });
}

}  // namespace tritium
