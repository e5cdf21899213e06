#include "calibration/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/ladder.h"
#include "model/linear.h"
#include "support/failure.h"

namespace tritium {
namespace {

// The Hessian's diagonal is increased by this fraction, to avoid overfitting the calibration text.
constexpr float kDamping = 0.1f;
// Added to the diagonal, as a fraction of its median, so that columns the text never used still count.
constexpr float kMinDiagonal = 0.01f;
constexpr size_t kBlock = 32;

}  // namespace

ErrorFeedback::ErrorFeedback(Processor& processor, Matrix hessian)
    : factor_(hessian), order_(hessian.cols), costs_(hessian.cols) {
  sortAndDamp();
  factorise(processor);
  for (size_t row = 0; row < factor_.rows; ++row) {
    const float pivot = factor_.row(row)[row];
    costs_[order_[row]] = pivot * pivot;
    for (size_t col = row; col < factor_.cols; ++col) factor_.row(row)[col] /= pivot;
  }
}

void ErrorFeedback::sortAndDamp() {
  const size_t size = factor_.cols;
  std::vector<float> unsorted(size * size);
  for (size_t row = 0; row < size; ++row) {
    for (size_t col = row; col < size; ++col) {
      unsorted[row * size + col] = unsorted[col * size + row] = factor_.row(row)[col];
    }
  }
  if (!allFinite(unsorted)) {
    throw Failure::stage("the model's gradients are not finite; check its weights for extreme values");
  }
  const auto diagonal = [&](size_t col) { return unsorted[col * size + col]; };
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, diagonal);

  const float median = std::max(diagonal(order_[size / 2]), 1e-6f * diagonal(order_.back()));
  const float minDiagonal = std::max(kMinDiagonal * median, 1e-30f);
  for (size_t row = 0; row < size; ++row) {
    float* sorted = factor_.row(row);
    for (size_t col = row; col < size; ++col) sorted[col] = unsorted[order_[row] * size + order_[col]];
    sorted[row] += kDamping * sorted[row] + minDiagonal;
  }
}

// Blocked Cholesky factorisation, in place. The damping keeps every pivot positive, even in f32.
void ErrorFeedback::factorise(Processor& processor) {
  const size_t size = factor_.cols;
  std::vector<float> memory(kBlock * size);
  for (size_t first = 0; first < size; first += kBlock) {
    const size_t rows = std::min(kBlock, size - first);
    const Matrix above = factor_.rowRange(0, first).colRange(first, size - first);
    const Matrix block = factor_.rowRange(first, rows).colRange(first, size - first);
    const Matrix explained{memory.data(), rows, block.cols, size};
    processor.pool.runRanges(block.cols, kPanel, [&](size_t col, size_t count, size_t) {
      matmulTransposed(processor.kernels, explained.colRange(col, count), above, above.colRange(col, count));
    });
    for (size_t row = 0; row < rows; ++row) {
      const Matrix within = block.rowRange(0, row).colRange(row, block.cols - row);
      const Matrix sum = explained.rowRange(row, 1).colRange(row, within.cols);
      matmulTransposed(processor.kernels, sum, within, within, OutputMode::kAccumulate);
      float* values = block.row(row) + row;
      const float pivot = std::sqrt(values[0] - sum.data[0]);
      for (size_t col = 0; col < sum.cols; ++col) values[col] = (values[col] - sum.data[col]) / pivot;
    }
  }
}

void ErrorFeedback::round(const Kernels& kernels, Matrix weights, const float* scales,
                          const float* tops) const {
  // errors[cols x rows]: row c holds the feedback for sorted column c, then that column's own error.
  const size_t size = factor_.cols;
  std::vector<float> memory(size * kPanel);
  const Matrix errors{memory.data(), size, weights.rows, kPanel};
  const auto propagate = [&](size_t to, size_t count, size_t from, size_t end) {
    matmul(kernels, errors.rowRange(to, count), factor_.rowRange(to, count).colRange(from, end - from),
           errors.rowRange(from, end - from), OutputMode::kAccumulate);
  };

  for (size_t end = size; end > 0;) {
    const size_t first = end - std::min(kBlock, end);
    propagate(first, end - first, end, size);
    for (size_t col = end; col-- > first;) {
      propagate(col, 1, col + 1, end);
      for (size_t row = 0; row < weights.rows; ++row) {
        float& weight = weights.row(row)[order_[col]];
        float& error = errors.row(col)[row];
        const float limit = tops[row] + 0.5f;
        const float master = scales[row] > 0 ? std::clamp((weight + error) / scales[row], -limit, limit) : 0;
        error = weight - scales[row] * static_cast<float>(roundToLevel(master, tops[row]));
        weight = master;
      }
    }
    end = first;
  }
}

}  // namespace tritium
