#pragma once

#include <cstddef>

namespace tritium {

// A non-owning view of row-major floats.
struct Matrix {
  float* data = nullptr;
  size_t rows = 0;
  size_t cols = 0;
  size_t stride = 0;

  float* row(size_t index) const { return data + index * stride; }
  Matrix rowRange(size_t first, size_t count) const { return {row(first), count, cols, stride}; }
  Matrix colRange(size_t first, size_t count) const { return {data + first, rows, count, stride}; }
};

}  // namespace tritium
