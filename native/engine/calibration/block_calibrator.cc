#include "calibration/block_calibrator.h"

#include <algorithm>
#include <numeric>

#include "calibration/block_rounding.h"
#include "calibration/row_feedback.h"
#include "support/failure.h"

namespace tritium {
namespace {

// A higher floor than the ladder's, since the search among candidates fits the calibration text more closely.
constexpr Damping kDamping{.ofElement = 0.1f, .ofMedian = 0.2f};
// Gradients from sampled labels are much noisier than inputs.
constexpr Damping kRowDamping{.ofElement = 0.6f, .ofMedian = 0.4f};
constexpr Sensitivities::Sides kSides = Sensitivities::Sides::kBoth;
// A damage estimate rounds one row in this many, and at least kMinSampledRows.
constexpr size_t kRowsPerSample = 64;
constexpr size_t kMinSampledRows = 2 * kPanel;

Failure tooLarge(const MatrixShape& shape) {
  return Failure::input("tensor " + shape.name +
                        " holds values too large to quantise; check the model's weights");
}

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
      observer_(processor, source, {length, compute, kSides}) {}

size_t BlockCalibrator::peakBytes(Processor& processor, const ModelSource& source, size_t length,
                                  Compute compute) {
  const Architecture architecture = source.loaded();
  const size_t widest = architecture.widestInput();
  Arena factor(Arena::Mode::kMeasure);
  factor.matrix(widest, widest);
  const size_t sampled =
      std::max(sampleSize(architecture.vocab) * architecture.hidden, sampleSize(widest) * widest);
  size_t forOneMatrix = sampled * sizeof(float) + architecture.vocab * sizeof(double);
  for (size_t matrix = 1; matrix <= kProjections; ++matrix) {
    const auto [name, rows, cols] = architecture.matrixShape(matrix);
    if (rows <= Sensitivities::kMaxOutputs)
      forOneMatrix = std::max(forOneMatrix, RowFeedback::peakBytes(rows, cols));
  }
  const size_t rounding = factor.bytes() + forOneMatrix;
  // Each thread has its stack, and a panel of rows as read, as scaled, as sorted, twice as errors, and as
  // codes.
  constexpr size_t kStackBytes = size_t{1} << 20;
  const size_t threads = processor.pool.size() * (kStackBytes + 6 * kPanel * widest * sizeof(float));
  const Observer::Memory observing = Observer::measure(processor, source, {length, compute, kSides});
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

const ChannelScales& BlockCalibrator::scales() {
  if (!scales_) scales_.emplace(processor_, source_, observer_.finish(), kDamping.ofMedian);
  return *scales_;
}

const ErrorFeedback& BlockCalibrator::feedbackFor(size_t matrix, const BlockGrid& grid) {
  const FeedbackKey key = feedbackKey(matrix, grid);
  if (feedback_ && key == key_) return *feedback_;
  if (factor_.data == nullptr)
    factor_ = arena_.matrix(architecture_.widestInput(), architecture_.widestInput());
  const SymmetricMatrix& hessian = observer_.finish().hessians()[key.hessian];
  key_ = key;
  return feedback_.emplace(
      processor_, hessian, factor_.rowRange(0, hessian.size()).colRange(0, hessian.size()),
      ErrorFeedback::Settings{kDamping, key.blockSize, key.groupSize, scales().ofColumns(matrix)});
}

std::vector<double> BlockCalibrator::estimateDamage(size_t matrix, std::span<const BlockGrid> grids) {
  const MatrixShape shape = checkedShape(matrix, grids);
  const std::span<const double> rowWeights = observer_.finish().rowWeights(matrix);
  const size_t cols = shape.cols;
  std::vector<double> squaredNorms(shape.rows);
  scales().readMatrix(matrix, [&](size_t first, size_t count, const float* rows) {
    for (size_t row = first; row < first + count; ++row, rows += cols) {
      squaredNorms[row] = processor_.kernels.dot(rows, rows, cols);
      if (!std::isfinite(squaredNorms[row])) return false;
    }
    return true;
  });
  const RowSample sample = sampleRows(rowWeights, squaredNorms);
  const size_t size = sample.rows.size();
  std::vector<float> sampled(size * cols);
  scales().readMatrix(matrix, [&](size_t first, size_t count, const float* rows) {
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
    const ErrorFeedback& feedback = feedbackFor(matrix, grids[pending[0]]);
    const auto alike =
        std::ranges::partition(pending, [&](size_t grid) { return feedbackKey(matrix, grids[grid]) != key; });
    processor_.pool.run(alike.size() * ceilDiv(size, kPanel), [&](size_t task, size_t) {
      const size_t grid = alike[task % alike.size()];
      const size_t first = task / alike.size() * kPanel;
      const RoundedRows rounded = roundToGrid(processor_.kernels, feedback, grids[grid],
                                              &sampled[first * cols], std::min(kPanel, size - first));
      std::ranges::copy(rounded.losses, &losses[grid * size + first]);
    });
    pending.erase(alike.begin(), alike.end());
  }

  const auto& outputHessian = observer_.finish().outputHessian(matrix);
  const double remaining =
      outputHessian ? RowFeedback(processor_, *outputHessian, kRowDamping).remainingLoss() : 1;
  std::vector<double> damages;
  for (size_t grid = 0; grid < grids.size(); ++grid) {
    const double total =
        std::inner_product(sample.weights.begin(), sample.weights.end(), losses.data() + grid * size, 0.0);
    if (!std::isfinite(total)) throw tooLarge(shape);
    damages.push_back(remaining * total / 2 / observer_.observedTokens());
  }
  return damages;
}

void BlockCalibrator::quantise(size_t matrix, const BlockGrid& grid, const FilePosition& target,
                               bool hasRemainders) {
  const MatrixShape shape = checkedShape(matrix, {&grid, 1});
  const size_t cols = shape.cols;
  const BlockFile file(target, File::Access::kWrite, shape, grid, hasRemainders);
  const ErrorFeedback& feedback = feedbackFor(matrix, grid);
  const ChannelScales& channels = scales();
  const RowFeedback::Rounding rounding = [&](std::span<const size_t> rows, std::span<float> values) {
    for (size_t row = 0; row < rows.size(); ++row) {
      const float scale = channels.ofRow(matrix, rows[row]);
      for (float& value : values.subspan(row * cols, cols)) value /= scale;
    }
    const RoundedRows rounded = roundToGrid(processor_.kernels, feedback, grid, values.data(), rows.size());
    if (!allFinite(rounded.losses)) throw tooLarge(shape);
    file.scatter(rows, rounded.blocks);
    for (size_t row = 0; row < rows.size(); ++row) {
      const float scale = channels.ofRow(matrix, rows[row]);
      for (size_t i = row * cols; i < (row + 1) * cols; ++i) values[i] = rounded.errors[i] * scale;
    }
  };

  const auto& outputHessian = observer_.finish().outputHessian(matrix);
  std::vector<float> weights(outputHessian ? shape.rows * cols : 0);
  channels.readMatrix(matrix, [&](size_t first, size_t count, const float* panel) {
    if (outputHessian) {
      std::copy_n(panel, count * cols, &weights[first * cols]);
    } else {
      std::vector<size_t> rows(count);
      std::iota(rows.begin(), rows.end(), first);
      std::vector<float> values(panel, panel + count * cols);
      rounding(rows, values);
    }
    return true;
  });
  if (outputHessian)
    RowFeedback(processor_, *outputHessian, kRowDamping)
        .round({weights.data(), shape.rows, cols, cols}, rounding);
}

void BlockCalibrator::writeNorms(std::span<const FilePosition> targets) {
  if (targets.size() != architecture_.residualNormCount()) {
    throw Failure::input("the model has " + std::to_string(architecture_.residualNormCount()) +
                         " norms; give a target for each");
  }
  for (size_t norm = 0; norm < targets.size(); ++norm) scales().writeNorm(norm, targets[norm]);
}

}  // namespace tritium
