#include "training/weight_gradients.h"

#include <algorithm>
#include <cstring>

#include "support/numbers.h"

namespace tritium {
namespace {

// Copies at most Usual floats. That many are copied inline, which lets the cache misses of several rows
// overlap.
template <size_t Usual>
void copyPiece(float* target, const float* source, size_t count) {
  if (count == Usual) {
    std::memcpy(target, source, Usual * sizeof(float));
  } else {
    std::copy_n(source, count, target);
  }
}

}  // namespace

WeightGradients::WeightGradients(Arena& arena, Processor& processor, size_t tokens, size_t widestInput,
                                 Compute compute)
    : processor_(processor), compute_(compute), tokens_(tokens), depthTiles_(ceilDiv(tokens, kPanel)) {
  if (compute == Compute::kFast) {
    inputTiles_ = arena.allocate<Int8Tile>(ceilDiv(widestInput, kPanel) * depthTiles_);
    gradientTiles_ = arena.allocate<Int8Tile>(processor.pool.size() * depthTiles_);
    return;
  }
  inputPanels_ = arena.allocate<float>(tokens * roundUp(widestInput, kPanel));
  for (size_t thread = 0; thread < processor.pool.size(); ++thread) {
    packedGradients_.push_back(arena.matrix(tokens, kTileRows));
  }
}

Matrix WeightGradients::inputPanel(size_t col, size_t cols) const {
  return {inputPanels_ + col * tokens_, tokens_, std::min(kPanel, cols - col), kPanel};
}

void WeightGradients::setInput(Matrix input) const {
  if (compute_ == Compute::kFast) {
    return processor_.forEachRow(ceilDiv(input.cols, kPanel), input.rows * kPanel, [&](size_t panel) {
      const size_t col = panel * kPanel;
      quantiseTiles(processor_.kernels, inputTiles(col),
                    input.colRange(col, std::min(kPanel, input.cols - col)));
    });
  }
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    for (size_t col = 0; col < input.cols; col += kPanel) {
      const Matrix panel = inputPanel(col, input.cols);
      copyPiece<kPanel>(panel.row(token), input.row(token) + col, panel.cols);
    }
  });
}

void WeightGradients::compute(Matrix tile, Matrix outputGradients, OutputMode mode, size_t thread) const {
  if (compute_ == Compute::kFast) return computeInt8(tile, outputGradients, mode, thread);
  const Matrix packed = packedGradients_[thread];
  for (size_t token = 0; token < tokens_; ++token) {
    copyPiece<kTileRows>(packed.row(token), outputGradients.row(token), tile.rows);
  }
  for (size_t col = 0; col < tile.cols; col += kPanel) {
    const Matrix panel = inputPanel(col, tile.cols);
    matmulTransposed(processor_.kernels, tile.colRange(col, panel.cols), packed, panel, mode);
  }
}

void WeightGradients::computeInt8(Matrix tile, Matrix outputGradients, OutputMode mode, size_t thread) const {
  static_assert(kTileRows <= kPanel);
  Int8Tile* gradients = gradientTiles_ + thread * depthTiles_;
  quantiseTiles(processor_.kernels, gradients, outputGradients.colRange(0, tile.rows));
  for (size_t col = 0; col < tile.cols; col += kPanel) {
    processor_.kernels.matmulInt8({tile.rows, std::min(kPanel, tile.cols - col), depthTiles_, gradients,
                                   inputTiles(col), tile.data + col, tile.stride,
                                   mode == OutputMode::kAccumulate});
  }
}

}  // namespace tritium
