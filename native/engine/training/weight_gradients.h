#pragma once

#include <vector>

#include "kernels/processor.h"
#include "model/linear.h"

namespace tritium {

// Computes a linear layer's weight gradient, one tile of rows at a time.
class WeightGradients {
 public:
  // Whole groups of rows, so that no two threads write trits to one cache line.
  static constexpr size_t kTileRows = 2 * kTritGroup;

  WeightGradients(Arena& arena, Processor& processor, size_t tokens, size_t widestInput, Compute compute);

  // Packs input[tokens x cols] in the order in which it is read, since every tile reads all of it.
  void setInput(Matrix input) const;
  // tile[rows x cols] (+)= outputGradients[tokens x rows]^T * input, on the calling thread.
  void compute(Matrix tile, Matrix outputGradients, OutputMode mode, size_t thread) const;

 private:
  Matrix inputPanel(size_t col, size_t cols) const;
  Int8Tile* inputTiles(size_t col) const { return inputTiles_ + col / kPanel * depthTiles_; }
  void computeInt8(Matrix tile, Matrix outputGradients, OutputMode mode, size_t thread) const;

  Processor& processor_;
  Compute compute_;
  size_t tokens_;
  size_t depthTiles_;
  // For kExact.
  float* inputPanels_ = nullptr;         // [panels][tokens][kPanel]
  std::vector<Matrix> packedGradients_;  // one [tokens x kTileRows] per thread
  // For kFast.
  Int8Tile* inputTiles_ = nullptr;     // [panels][depthTiles_]
  Int8Tile* gradientTiles_ = nullptr;  // [threads][depthTiles_]
};

}  // namespace tritium
