#pragma once

#include <cmath>
#include <span>

#include "support/arena.h"

namespace tritium {

// Rotary position embedding. Element j of a head pairs with element j + headDim / 2.
class Rope {
 public:
  Rope(Arena& arena, size_t positions, size_t headDim)
      : cosines_(arena.matrix(positions, headDim / 2)), sines_(arena.matrix(positions, headDim / 2)) {}

  // Fills the [positions x headDim / 2] tables from frequencies[headDim / 2].
  void tabulate(std::span<const double> frequencies) {
    for (size_t position = 0; position < cosines_.rows; ++position) {
      for (size_t pair = 0; pair < cosines_.cols; ++pair) {
        const double angle = static_cast<double>(position) * frequencies[pair];
        cosines_.row(position)[pair] = static_cast<float>(std::cos(angle));
        sines_.row(position)[pair] = static_cast<float>(std::sin(angle));
      }
    }
  }

  // Rotates head[headDim] in place.
  void forward(float* head, size_t position) const { rotate(head, position, 1); }
  // Applies the opposite rotation, which is the transpose, to headGradient[headDim] in place.
  void backward(float* headGradient, size_t position) const { rotate(headGradient, position, -1); }

 private:
  void rotate(float* head, size_t position, float direction) const {
    const size_t pairs = cosines_.cols;
    const float* cosines = cosines_.row(position);
    const float* sines = sines_.row(position);
    for (size_t pair = 0; pair < pairs; ++pair) {
      const float sine = direction * sines[pair];
      const float a = head[pair];
      const float b = head[pair + pairs];
      head[pair] = a * cosines[pair] - b * sine;
      head[pair + pairs] = b * cosines[pair] + a * sine;
    }
  }

  Matrix cosines_;
  Matrix sines_;
};

}  // namespace tritium
