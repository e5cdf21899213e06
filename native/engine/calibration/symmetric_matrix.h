#pragma once

#include <algorithm>

#include "kernels/kernels.h"
#include "support/arena.h"
#include "support/numbers.h"

namespace tritium {

// A view of a symmetric matrix that stores about half of it: each panel of kPanel columns, down to the
// diagonal.
class SymmetricMatrix {
 public:
  SymmetricMatrix(Arena& arena, size_t size)
      : size_(size), values_(arena.allocate<float>(panelStart(panels()))) {}

  size_t size() const { return size_; }
  size_t panels() const { return ceilDiv(size_, kPanel); }
  Matrix panel(size_t index) const {
    const size_t end = std::min(size_, (index + 1) * kPanel);
    return {values_ + panelStart(index), end, end - index * kPanel, kPanel};
  }
  float& at(size_t row, size_t col) const {
    if (row > col) std::swap(row, col);
    return values_[panelStart(col / kPanel) + row * kPanel + col % kPanel];
  }

 private:
  static size_t panelStart(size_t index) { return index * (index + 1) / 2 * kPanel * kPanel; }

  size_t size_;
  float* values_;
};

}  // namespace tritium
