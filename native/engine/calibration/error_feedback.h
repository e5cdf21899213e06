// Error feedback (GPTQ, in the LDL form). Columns are rounded one at a time, and each compensates for the
// errors of the earlier ones to the extent that their inputs are correlated.
#pragma once

#include <span>
#include <vector>

#include "calibration/symmetric_matrix.h"
#include "kernels/processor.h"

namespace tritium {

// What is added to each element of a Hessian's diagonal, to avoid overfitting the calibration text.
struct Damping {
  float ofElement;
  float ofMedian;  // so that columns that the text never used still count
};

// Throws if the Hessian is not finite.
std::vector<float> finiteDiagonal(const SymmetricMatrix& hessian);
// Returns the median, or a small part of the maximum if most elements are zero.
float typicalElement(std::vector<float> diagonal);

class ErrorFeedback {
 public:
  struct Settings {
    Damping damping;
    // The columns of each block, and of each group within it, stay together in the order.
    size_t blockSize = 1;
    size_t groupSize = 1;
    // What each column's weights have been multiplied by, if they have.
    std::span<const float> scales = {};
  };

  // Factorises the Hessian into factor[cols x cols].
  ErrorFeedback(Processor& processor, const SymmetricMatrix& hessian, Matrix factor,
                const Settings& settings);

  // The columns by ascending curvature. Rounding starts at the end, so that the most sensitive columns have
  // the most others to compensate for them. An index into this is a *place*.
  std::span<const size_t> order() const { return order_; }
  // By place: the unit upper triangular U of hessian = U^T D U.
  Matrix factor() const { return factor_; }
  // By column: D, the cost of one unit of squared rounding error, after compensation.
  std::span<const float> costs() const { return costs_; }

  // In errors[places x rows], adds the feedback of the places from..end to the `count` places from `to` on.
  void propagate(const Kernels& kernels, Matrix errors, size_t to, size_t count, size_t from,
                 size_t end) const;

  // Replaces weights[rows x cols] with a ladder's masters, the compensated values in units of each row's
  // scale. rows <= kPanel; scales[rows]; tops[rows] are the highest levels.
  void round(const Kernels& kernels, Matrix weights, const float* scales, const float* tops) const;

 private:
  void copySortedAndDamped(Processor& processor, const SymmetricMatrix& hessian, float typical,
                           const Settings& settings);
  void factorise(Processor& processor);

  Matrix factor_;
  std::vector<size_t> order_;
  std::vector<float> costs_;
};

}  // namespace tritium
