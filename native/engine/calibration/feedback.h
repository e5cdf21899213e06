// Error feedback (GPTQ, in the LDL form): columns are rounded one at a time, and each makes up for the
// errors of those before it, as far as their inputs are correlated.
#pragma once

#include <span>
#include <vector>

#include "kernels/processor.h"
#include "support/matrix.h"

namespace tritium {

class Feedback {
 public:
  // Takes over the memory of a curvature, and reads only its upper triangle.
  Feedback(Processor& processor, Matrix curvature);

  // For each column, the cost of a unit of squared rounding error that no other column can make up for.
  std::span<const float> costs() const { return costs_; }

  // Replaces weights[rows x cols], of at most kPanel rows, with masters: what was rounded, in levels.
  void round(const Kernels& kernels, Matrix weights, const float* scales, const float* tops) const;

 private:
  void sortAndDamp();
  void factorise(Processor& processor);

  // The unit upper triangle U of curvature = U^T D U, in sorted order.
  Matrix factor_;
  // Columns by rising curvature. They are rounded from the last, so that the dearest have most to help them.
  std::vector<size_t> order_;
  std::vector<float> costs_;
};

}  // namespace tritium
