#include "model/linear.h"

#include <algorithm>
#include <span>

#include "packed/packed_linear.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// Weights are dequantised [kDepth x kPanel] at a time, which stays in cache while all tokens use it.
constexpr size_t kDepth = 288;
static_assert(kDepth % kTritGroup == 0 && kDepth % kLevelGroup == 0 && kDepth % kPanel == 0);
// The backward pass splits a tall matrix into slabs of rows, so that their gradients stay in cache.
constexpr size_t kSlabRows = 8 * kDepth;

Matrix columnPanel(Matrix matrix, size_t panel) {
  return matrix.colRange(panel * kPanel, std::min(kPanel, matrix.cols - panel * kPanel));
}

// Returns the gradient's columns for the slab that starts at `slab`. The result may be empty.
Matrix columnSlab(Matrix gradient, size_t slab) {
  const size_t first = std::min(slab, gradient.cols);
  return gradient.colRange(first, std::min(kSlabRows, gradient.cols - first));
}

}  // namespace

void matmul(const Kernels& kernels, Matrix out, Matrix left, Matrix right, OutputMode mode) {
  kernels.matmul({out.rows, out.cols, right.rows, left.data, left.stride, 1, right.data, right.stride,
                  out.data, out.stride, mode == OutputMode::kAccumulate});
}

void matmulTransposed(const Kernels& kernels, Matrix out, Matrix left, Matrix right, OutputMode mode) {
  kernels.matmul({out.rows, out.cols, right.rows, left.data, 1, left.stride, right.data, right.stride,
                  out.data, out.stride, mode == OutputMode::kAccumulate});
}

void quantiseTiles(const Kernels& kernels, Int8Tile* tiles, Matrix values) {
  for (size_t row = 0; row < values.rows; row += kPanel) {
    kernels.quantiseTile(tiles[row / kPanel], values.row(row), values.stride,
                         std::min(kPanel, values.rows - row), values.cols);
  }
}

Linears::Linears(Arena& arena, Processor& processor, const Architecture& architecture, size_t tokens,
                 Compute compute)
    : processor_(processor), compute_(compute) {
  if (compute == Compute::kExact) return;
  depthTiles_ = ceilDiv(std::max(architecture.widestInput(), kSlabRows), kPanel);
  for (Int8Tile*& tiles : inputTiles_)
    tiles = arena.allocate<Int8Tile>(ceilDiv(tokens, kPanel) * depthTiles_);
}

// Calls `body(panel, firstToken, tokenCount)` in parallel. A panel's tokens are split between tasks only when
// threads would be idle, since each task dequantises the panel again.
template <typename Body>
void Linears::forEachPanel(size_t panels, size_t tokens, Body body) const {
  ThreadPool& pool = processor_.pool;
  const size_t minTokens = compute_ == Compute::kExact ? 32 : kPanel;
  const size_t grain = roundUp(ceilDiv(tokens, ceilDiv(2 * pool.size(), panels)), minTokens);
  pool.run(panels * ceilDiv(tokens, grain), [&](size_t task, size_t) {
    const size_t first = task / panels * grain;
    body(task % panels, first, std::min(grain, tokens - first));
  });
}

// In kFast, quantises left[tokens x cols] to int8 tiles in `slot`.
void Linears::quantiseInput(size_t slot, Matrix left) const {
  if (compute_ == Compute::kExact || left.cols == 0) return;
  const size_t depthTiles = ceilDiv(left.cols, kPanel);
  processor_.forEachRow(ceilDiv(left.rows, kPanel) * depthTiles, kPanel * kPanel, [&](size_t task) {
    const size_t group = task / depthTiles;
    const size_t tokens = std::min(kPanel, left.rows - group * kPanel);
    const Matrix part = columnPanel(left.rowRange(group * kPanel, tokens), task % depthTiles);
    alignas(64) float transposed[kPanel * kPanel];
    for (size_t token = 0; token < tokens; ++token) {
      for (size_t col = 0; col < part.cols; ++col) transposed[col * kPanel + token] = part.row(token)[col];
    }
    processor_.kernels.quantiseTile(inputTiles_.at(slot)[group * depthTiles_ + task % depthTiles], transposed,
                                    kPanel, part.cols, tokens);
  });
}

// out[tokens x up to kPanel] (+)= part[tokens x depth] * panel[depth x kPanel]
void Linears::matmulPart(Matrix out, const Part& part, const float* panel, bool accumulate) const {
  const auto& [slot, left, firstToken, col, depth] = part;
  const Kernels& kernels = processor_.kernels;
  if (compute_ == Compute::kExact) {
    return kernels.matmul({out.rows, out.cols, depth, left.row(firstToken) + col, left.stride, 1, panel,
                           kPanel, out.data, out.stride, accumulate});
  }
  Int8Tile weights[kDepth / kPanel];
  quantiseTiles(kernels, weights, {const_cast<float*>(panel), depth, out.cols, kPanel});
  for (size_t token = 0; token < out.rows; token += kPanel) {
    const Int8Tile* tokens = inputTiles_[slot] + (firstToken + token) / kPanel * depthTiles_ + col / kPanel;
    kernels.matmulInt8({std::min(kPanel, out.rows - token), out.cols, ceilDiv(depth, kPanel), tokens, weights,
                        out.row(token), out.stride, accumulate});
  }
}

void Linears::forward(std::initializer_list<LinearOutput> outputs, Matrix input) const {
  if (input.rows == 1 && multiplyOneToken(processor_, outputs, input.data)) return;
  const auto panelCount = [](const LinearOutput& output) { return ceilDiv(output.weights.rows, kPanel); };
  size_t panels = 0;
  for (const LinearOutput& output : outputs) panels += panelCount(output);

  quantiseInput(0, input);
  forEachPanel(panels, input.rows, [&](size_t panel, size_t first, size_t count) {
    const LinearOutput* output = outputs.begin();
    for (; panel >= panelCount(*output); ++output) panel -= panelCount(*output);

    alignas(64) float scratch[kDepth * kPanel];
    const Matrix out = columnPanel(output->values.rowRange(first, count), panel);
    for (size_t col = 0; col < input.cols; col += kDepth) {
      const size_t depth = std::min(kDepth, input.cols - col);
      const float* weights =
          output->weights.transposedPanel(processor_.kernels, scratch, panel * kPanel, col, depth);
      matmulPart(out, {0, input, first, col, depth}, weights, col > 0);
    }
  });
  restoreRowOrder(processor_, outputs);
}

void Linears::backward(Matrix inputGradient, std::initializer_list<LinearGradient> gradients) const {
  const std::span<const LinearGradient> outputs(gradients);
  const size_t panels = ceilDiv(inputGradient.cols, kPanel);
  size_t maxRows = 0;
  for (const LinearGradient& output : outputs) maxRows = std::max(maxRows, output.weights.rows);

  for (size_t slab = 0; slab < maxRows; slab += kSlabRows) {
    for (size_t slot = 0; slot < outputs.size(); ++slot)
      quantiseInput(slot, columnSlab(outputs[slot].values, slab));
    forEachPanel(panels, inputGradient.rows, [&](size_t panel, size_t first, size_t count) {
      alignas(64) float scratch[kDepth * kPanel];
      const Matrix out = columnPanel(inputGradient.rowRange(first, count), panel);
      for (size_t slot = 0; slot < outputs.size(); ++slot) {
        const Matrix gradient = columnSlab(outputs[slot].values, slab);
        for (size_t col = 0; col < gradient.cols; col += kDepth) {
          const size_t depth = std::min(kDepth, gradient.cols - col);
          outputs[slot].weights.dequantise(processor_.kernels, scratch, slab + col, panel * kPanel, depth);
          matmulPart(out, {slot, gradient, first, col, depth}, scratch, slab + col > 0 || slot > 0);
        }
      }
    });
  }
}

}  // namespace tritium
