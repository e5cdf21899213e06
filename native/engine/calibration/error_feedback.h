// Error feedback (GPTQ, in the LDL form). Columns are rounded one at a time, and each compensates for the
// errors of the earlier ones to the extent that their inputs are correlated.
#pragma once

#include <span>
#include <vector>

#include "kernels/processor.h"
#include "support/matrix.h"

namespace tritium {

class ErrorFeedback {
 public:
  // Factorises hessian[cols x cols] in place. Only its upper triangle is read.
  ErrorFeedback(Processor& processor, Matrix hessian);

  // [cols]: the cost of one unit of squared rounding error in each column, after compensation.
  std::span<const float> costs() const { return costs_; }

  // Replaces weights[rows x cols] with masters, the compensated values in units of each row's scale.
  // rows <= kPanel; scales[rows]; tops[rows] are the highest levels.
  void round(const Kernels& kernels, Matrix weights, const float* scales, const float* tops) const;

 private:
  void sortAndDamp();
  void factorise(Processor& processor);

  // The unit upper triangular U of hessian = U^T D U, in sorted order.
  Matrix factor_;
  // Columns by ascending diagonal. Rounding starts at the end, so that the most sensitive columns have the
  // most others to compensate for them.
  std::vector<size_t> order_;
  std::vector<float> costs_;
};

}  // namespace tritium
