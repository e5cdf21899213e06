// The cheap operations on one token's row, which need no tuning beyond their sums.
#pragma once

#include <cmath>
#include <span>

#include "kernels/kernels.h"

namespace tritium {

inline void addRow(float* target, const float* addend, size_t count) {
  for (size_t i = 0; i < count; ++i) target[i] += addend[i];
}

// An RMSNorm.
struct Norm {
  std::span<float> weights;
  float epsilon = 0;

  // `output` may be `input`.
  void forward(const Kernels& kernels, float* output, const float* input) const {
    const float inverse = inverseRms(kernels, input);
    for (size_t i = 0; i < weights.size(); ++i) output[i] = (input[i] * inverse) * weights[i];
  }

  // Turns the output's gradient into the input's.
  void backward(const Kernels& kernels, float* gradient, const float* input) const {
    const size_t count = weights.size();
    for (size_t i = 0; i < count; ++i) gradient[i] *= weights[i];
    const float inverse = inverseRms(kernels, input);
    const float radial =
        inverse * inverse * inverse * kernels.dot(gradient, input, count) / static_cast<float>(count);
    for (size_t i = 0; i < count; ++i) gradient[i] = inverse * gradient[i] - radial * input[i];
  }

  float inverseRms(const Kernels& kernels, const float* input) const {
    const size_t count = weights.size();
    return 1 / std::sqrt(kernels.dot(input, input, count) / static_cast<float>(count) + epsilon);
  }
};

}  // namespace tritium
