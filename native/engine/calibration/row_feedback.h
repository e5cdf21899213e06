// Error feedback between rows, as in YAQA. Errors E cost tr(G E H E^T) under a Hessian G of the outputs, so
// later rows can offset earlier ones. Rows are rounded in waves, most sensitive first, each wave in parallel.
#pragma once

#include <functional>
#include <span>

#include "calibration/error_feedback.h"

namespace tritium {

class RowFeedback {
 public:
  RowFeedback(Processor& processor, const SymmetricMatrix& outputHessian, Damping damping);
  // Its peak, with the weights that `round` takes.
  static size_t peakBytes(size_t rows, size_t cols);

  // The loss with this feedback, as a fraction of the loss without it, if all rows have equal errors.
  double remainingLoss() const;

  // Rounds targets[rows.size() x cols], which stand for at most kPanel rows, and replaces them with their
  // errors.
  using Rounding = std::function<void(std::span<const size_t> rows, std::span<float> targets)>;
  void round(Matrix weights, const Rounding& rounding) const;

 private:
  size_t waveStart(size_t end) const;

  Processor& processor_;
  const size_t rows_;
  Arena arena_;
  ErrorFeedback feedback_;
};

}  // namespace tritium
