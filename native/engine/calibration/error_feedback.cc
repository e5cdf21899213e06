#include "calibration/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "model/ladder.h"
#include "model/linear.h"
#include "support/failure.h"

namespace tritium {
namespace {

constexpr size_t kBlock = 32;

// Sorts the blocks, then each block's groups, then each group's columns, by their largest diagonal element.
std::vector<size_t> sortColumns(std::span<const float> diagonal, size_t blockSize, size_t groupSize) {
  std::vector<size_t> order(diagonal.size());
  std::iota(order.begin(), order.end(), 0);
  // Each stable sort keeps the order of the finer one before it.
  for (const size_t size : {size_t{1}, groupSize, blockSize}) {
    std::vector<float> largest(ceilDiv(diagonal.size(), size));
    for (size_t col = 0; col < diagonal.size(); ++col)
      largest[col / size] = std::max(largest[col / size], diagonal[col]);
    std::ranges::stable_sort(order, {},
                             [&](size_t col) { return std::pair(largest[col / size], col / size); });
  }
  return order;
}

}  // namespace

std::vector<float> finiteDiagonal(const SymmetricMatrix& hessian) {
  std::vector<float> diagonal(hessian.size());
  for (size_t col = 0; col < diagonal.size(); ++col) diagonal[col] = hessian.at(col, col);
  // No other element is larger than the diagonal's largest.
  if (!allFinite(diagonal)) {
    throw Failure::stage("the model's gradients are not finite; check its weights for extreme values");
  }
  return diagonal;
}

float typicalElement(std::vector<float> diagonal) {
  std::ranges::sort(diagonal);
  return std::max(diagonal[diagonal.size() / 2], 1e-6f * diagonal.back());
}

ErrorFeedback::ErrorFeedback(Processor& processor, const SymmetricMatrix& hessian, Matrix factor,
                             const Settings& settings)
    : factor_(factor), costs_(hessian.size()) {
  std::vector<float> diagonal = finiteDiagonal(hessian);
  const float typical = typicalElement(diagonal);
  for (size_t col = 0; col < settings.scales.size(); ++col)
    diagonal[col] /= settings.scales[col] * settings.scales[col];
  order_ = sortColumns(diagonal, settings.blockSize, settings.groupSize);
  copySortedAndDamped(processor, hessian, typical, settings);
  factorise(processor);
  for (size_t row = 0; row < factor_.rows; ++row) {
    const float pivot = factor_.row(row)[row];
    costs_[order_[row]] = pivot * pivot;
    for (size_t col = row; col < factor_.cols; ++col) factor_.row(row)[col] /= pivot;
  }
}

void ErrorFeedback::copySortedAndDamped(Processor& processor, const SymmetricMatrix& hessian, float typical,
                                        const Settings& settings) {
  const size_t size = factor_.cols;
  const float minDiagonal = std::max(settings.damping.ofMedian * typical, 1e-30f);
  processor.forEachRow(size, size, [&](size_t row) {
    float* sorted = factor_.row(row);
    for (size_t col = row; col < size; ++col) sorted[col] = hessian.at(order_[row], order_[col]);
    sorted[row] += settings.damping.ofElement * sorted[row] + minDiagonal;
    if (settings.scales.empty()) return;
    for (size_t col = row; col < size; ++col)
      sorted[col] /= settings.scales[order_[row]] * settings.scales[order_[col]];
  });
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

void ErrorFeedback::propagate(const Kernels& kernels, Matrix errors, size_t to, size_t count, size_t from,
                              size_t end) const {
  matmul(kernels, errors.rowRange(to, count), factor_.rowRange(to, count).colRange(from, end - from),
         errors.rowRange(from, end - from), OutputMode::kAccumulate);
}

void ErrorFeedback::round(const Kernels& kernels, Matrix weights, const float* scales,
                          const float* tops) const {
  // errors[cols x rows]: row c holds the feedback for sorted column c, then that column's own error.
  const size_t size = factor_.cols;
  std::vector<float> memory(size * kPanel);
  const Matrix errors{memory.data(), size, weights.rows, kPanel};

  for (size_t end = size; end > 0;) {
    const size_t first = end - std::min(kBlock, end);
    propagate(kernels, errors, first, end - first, end, size);
    for (size_t col = end; col-- > first;) {
      propagate(kernels, errors, col, 1, col + 1, end);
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
