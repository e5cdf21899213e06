#pragma once

#include <vector>

#include "kernels/processor.h"
#include "model/linear.h"

namespace tritium {

// The gradient of a matrix from those of its outputs, a tile of rows at a time.
class WeightGradients {
 public:
  // Whole groups of rows, so that no two threads write trits to one cache line.
  static constexpr size_t kTileRows = 2 * kTritGroup;

  WeightGradients(Arena& arena, Processor& processor, size_t tokens, size_t widestInput);

  // Every tile reads the whole input[tokens x cols], so it pays to lay it out in the order of reading.
  void setInput(Matrix input) const;
  // tile[rows x cols] (+)= outputGradients[tokens x rows]^T * input, on the calling thread.
  void compute(Matrix tile, Matrix outputGradients, Mode mode, size_t thread) const;

 private:
  Matrix inputPanel(size_t col, size_t cols) const;

  Processor& processor_;
  size_t tokens_;
  float* inputPanels_;                   // [panels][tokens][kPanel]
  std::vector<Matrix> packedGradients_;  // one [tokens x kTileRows] a thread
};

}  // namespace tritium
