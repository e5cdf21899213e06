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

  WeightGradients(Arena& arena, Processor& processor, size_t tokens, size_t widestInput, Compute compute);

  // Every tile reads the whole input[tokens x cols], so it pays to lay it out in the order of reading.
  void setInput(Matrix input) const;
  // tile[rows x cols] (+)= outputGradients[tokens x rows]^T * input, on the calling thread.
  void compute(Matrix tile, Matrix outputGradients, Mode mode, size_t thread) const;

 private:
  Matrix inputPanel(size_t col, size_t cols) const;
  Square* inputSquares(size_t col) const { return inputSquares_ + col / kPanel * squaresDeep_; }
  void computeInSquares(Matrix tile, Matrix outputGradients, Mode mode, size_t thread) const;

  Processor& processor_;
  Compute compute_;
  size_t tokens_;
  size_t squaresDeep_;
  // For kExact.
  float* inputPanels_ = nullptr;         // [panels][tokens][kPanel]
  std::vector<Matrix> packedGradients_;  // one [tokens x kTileRows] a thread
  // For kFast.
  Square* inputSquares_ = nullptr;     // [panels][squaresDeep_]
  Square* gradientSquares_ = nullptr;  // [threads][squaresDeep_]
};

}  // namespace tritium
