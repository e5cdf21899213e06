// RMSNorm and vector addition on one token's row. Only their reductions need tuned kernels.
#pragma once

#include <cmath>
#include <span>

#include "kernels/kernels.h"

namespace tritium {

inline void addRow(float* target, const float* addend, size_t count) {
  for (size_t i = 0; i < count; ++i) target[i] += addend[i];
}

struct RmsNorm {
  std::span<float> weights;  // [width]
  float epsilon = 0;

  // output[width] = input[width] / rms(input) * weights. `output` may be `input`.
  void forward(const Kernels& kernels, float* output, const float* input) const {
    const float inverse = inverseRms(kernels, input);
    for (size_t i = 0; i < weights.size(); ++i) output[i] = (input[i] * inverse) * weights[i];
  }

  // Turns the output's gradient[width] into the input's, in place, given input[width].
  void backward(const Kernels& kernels, float* gradient, const float* input) const {
    const size_t count = weights.size();
    for (size_t i = 0; i < count; ++i) gradient[i] *= weights[i];
    const float inverse = inverseRms(kernels, input);
    const float correction =
        inverse * inverse * inverse * kernels.dot(gradient, input, count) / static_cast<float>(count);
    for (size_t i = 0; i < count; ++i) gradient[i] = inverse * gradient[i] - correction * input[i];
  }

  float inverseRms(const Kernels& kernels, const float* input) const {
    const size_t count = weights.size();
    return 1 / std::sqrt(kernels.dot(input, input, count) / static_cast<float>(count) + epsilon);
  }
};

}  // namespace tritium
