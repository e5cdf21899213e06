#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/kernels.h"

namespace tritium {

// base^exponent by square-and-multiply in f32, lowest bit first. A correctly rounded pow would give different
// bits by the tenth step.
inline float integerPower(float base, uint64_t exponent) {
  float result = 1;
  for (exponent = std::min<uint64_t>(exponent, INT32_MAX); exponent > 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

struct AdamSettings {
  float beta1;
  float beta2;
  float eps;
  float weightDecay;

  AdamSettings withoutDecay() const { return {beta1, beta2, eps, 0}; }

  // Steps count from 1.
  AdamStep at(uint64_t step, float lr) const {
    return {.lr = lr,
            .beta1 = beta1,
            .beta2 = beta2,
            .eps = eps,
            .correction1 = 1 - integerPower(beta1, step),
            .correction2 = 1 - integerPower(beta2, step),
            .decayFactor = 1 - lr * weightDecay};
  }
};

}  // namespace tritium
