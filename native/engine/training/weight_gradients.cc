#include "training/weight_gradients.h"

#include <algorithm>

#include "support/numbers.h"

namespace tritium {

WeightGradients::WeightGradients(Arena& arena, Processor& processor, size_t tokens, size_t widestInput,
                                 Compute compute)
    : processor_(processor), compute_(compute), tokens_(tokens), squaresDeep_(divideUp(tokens, kPanel)) {
  if (compute == Compute::kFast) {
    inputSquares_ = arena.take<Square>(divideUp(widestInput, kPanel) * squaresDeep_);
    gradientSquares_ = arena.take<Square>(processor.pool.size() * squaresDeep_);
    return;
  }
  inputPanels_ = arena.take<float>(tokens * roundUp(widestInput, kPanel));
  for (size_t thread = 0; thread < processor.pool.size(); ++thread) {
    packedGradients_.push_back({arena.take<float>(tokens * kTileRows), tokens, kTileRows, kTileRows});
  }
}

Matrix WeightGradients::inputPanel(size_t col, size_t cols) const {
  return {inputPanels_ + col * tokens_, tokens_, std::min(kPanel, cols - col), kPanel};
}

void WeightGradients::setInput(Matrix input) const {
  if (compute_ == Compute::kFast) {
    return processor_.forEachRow(divideUp(input.cols, kPanel), input.rows * kPanel, [&](size_t panel) {
      const size_t col = panel * kPanel;
      roundColumns(processor_.kernels, inputSquares(col),
                   input.colRange(col, std::min(kPanel, input.cols - col)));
    });
  }
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    for (size_t col = 0; col < input.cols; col += kPanel) {
      const Matrix panel = inputPanel(col, input.cols);
      std::copy_n(input.row(token) + col, panel.cols, panel.row(token));
    }
  });
}

void WeightGradients::compute(Matrix tile, Matrix outputGradients, Mode mode, size_t thread) const {
  if (compute_ == Compute::kFast) return computeInSquares(tile, outputGradients, mode, thread);
  const Matrix packed = packedGradients_[thread];
  for (size_t token = 0; token < tokens_; ++token) {
    std::copy_n(outputGradients.row(token), tile.rows, packed.row(token));
  }
  for (size_t col = 0; col < tile.cols; col += kPanel) {
    const Matrix panel = inputPanel(col, tile.cols);
    multiplyTransposed(processor_.kernels, tile.colRange(col, panel.cols), packed, panel, mode);
  }
}

void WeightGradients::computeInSquares(Matrix tile, Matrix outputGradients, Mode mode, size_t thread) const {
  static_assert(kTileRows <= kPanel);
  Square* gradients = gradientSquares_ + thread * squaresDeep_;
  roundColumns(processor_.kernels, gradients, outputGradients.colRange(0, tile.rows));
  for (size_t col = 0; col < tile.cols; col += kPanel) {
    processor_.kernels.multiplySquares({tile.rows, std::min(kPanel, tile.cols - col), squaresDeep_, gradients,
                                        inputSquares(col), tile.data + col, tile.stride,
                                        mode == Mode::kAccumulate});
  }
}

}  // namespace tritium
