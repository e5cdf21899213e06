#include "calibration/row_feedback.h"

#include <algorithm>

namespace tritium {
namespace {

// More waves compensate slightly better, but leave fewer rows to round at once.
constexpr size_t kMaxWaves = 12;

}  // namespace

RowFeedback::RowFeedback(Processor& processor, const SymmetricMatrix& outputHessian, Damping damping)
    : processor_(processor),
      rows_(outputHessian.size()),
      feedback_(processor, outputHessian, arena_.matrix(rows_, rows_), {damping}) {}

size_t RowFeedback::peakBytes(size_t rows, size_t cols) { return rows * (rows + 2 * cols) * sizeof(float); }

size_t RowFeedback::waveStart(size_t end) const {
  return end - std::min(end, roundUp(ceilDiv(rows_, kMaxWaves), kPanel));
}

double RowFeedback::remainingLoss() const {
  // A row's error reaches the rows up to its own place, and those of later waves compensate for it.
  double remaining = 0;
  double whole = 0;
  for (size_t end = rows_; end > 0; end = waveStart(end)) {
    for (size_t place = waveStart(end); place < end; ++place) {
      const double cost = feedback_.costs()[feedback_.order()[place]];
      const float* shares = feedback_.factor().row(place);
      for (size_t source = place; source < rows_; ++source) {
        const double loss = cost * shares[source] * shares[source];
        whole += loss;
        if (source < end) remaining += loss;
      }
    }
  }
  return remaining / whole;
}

void RowFeedback::round(Matrix weights, const Rounding& rounding) const {
  const size_t cols = weights.cols;
  // By place: the error that would best offset earlier waves, until the row is rounded, and then its error.
  std::vector<float> memory(rows_ * cols);
  const Matrix errors{memory.data(), rows_, cols, cols};
  for (size_t end = rows_; end > 0; end = waveStart(end)) {
    const size_t first = waveStart(end);
    processor_.pool.runRanges(end < rows_ ? cols : 0, kPanel, [&](size_t col, size_t count, size_t) {
      const Matrix part = errors.colRange(col, count);
      feedback_.propagate(processor_.kernels, part, first, end - first, end, rows_);
      for (size_t place = end; place-- > first;) {
        feedback_.propagate(processor_.kernels, part, place, 1, place + 1, end);
        for (float& error : std::span(part.row(place), count)) error = -error;
      }
    });
    processor_.pool.runRanges(end - first, kPanel, [&](size_t offset, size_t count, size_t) {
      const std::span<const size_t> rows = feedback_.order().subspan(first + offset, count);
      float* wanted = errors.row(first + offset);
      std::vector<float> targets(count * cols);
      for (size_t row = 0; row < count; ++row) {
        for (size_t col = 0; col < cols; ++col)
          targets[row * cols + col] = weights.row(rows[row])[col] - wanted[row * cols + col];
      }
      rounding(rows, targets);
      for (size_t i = 0; i < targets.size(); ++i) wanted[i] += targets[i];
    });
  }
}

}  // namespace tritium
