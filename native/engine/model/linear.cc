#include "model/linear.h"

#include <algorithm>
#include <span>

#include "support/numbers.h"

namespace tritium {
namespace {

// Weights are expanded this deep at a time, and stay in cache while every token passes them.
constexpr size_t kDepth = 288;
static_assert(kDepth % kTritGroup == 0 && kDepth % kLevelGroup == 0 && kDepth % kPanel == 0);
// The backward pass takes a tall matrix in slabs, whose gradients all panels then find in cache.
constexpr size_t kSlabRows = 8 * kDepth;

Matrix panelOf(Matrix matrix, size_t panel) {
  return matrix.colRange(panel * kPanel, std::min(kPanel, matrix.cols - panel * kPanel));
}

// The columns of a slab, which may be none.
Matrix slabOf(Matrix gradient, size_t slab) {
  const size_t first = std::min(slab, gradient.cols);
  return gradient.colRange(first, std::min(kSlabRows, gradient.cols - first));
}

}  // namespace

void multiply(const Kernels& kernels, Matrix out, Matrix left, Matrix right, Mode mode) {
  kernels.multiply({out.rows, out.cols, right.rows, left.data, left.stride, 1, right.data, right.stride,
                    out.data, out.stride, mode == Mode::kAccumulate});
}

void multiplyTransposed(const Kernels& kernels, Matrix out, Matrix left, Matrix right, Mode mode) {
  kernels.multiply({out.rows, out.cols, right.rows, left.data, 1, left.stride, right.data, right.stride,
                    out.data, out.stride, mode == Mode::kAccumulate});
}

void roundColumns(const Kernels& kernels, Square* squares, Matrix values) {
  for (size_t row = 0; row < values.rows; row += kPanel) {
    kernels.roundSquare(squares[row / kPanel], values.row(row), values.stride,
                        std::min(kPanel, values.rows - row), values.cols);
  }
}

Linears::Linears(Arena& arena, Processor& processor, const Architecture& architecture, size_t tokens,
                 Compute compute)
    : processor_(processor), compute_(compute) {
  if (compute == Compute::kExact) return;
  squaresDeep_ = divideUp(std::max(architecture.widestInput(), kSlabRows), kPanel);
  for (Square*& squares : prepared_) squares = arena.take<Square>(divideUp(tokens, kPanel) * squaresDeep_);
}

// Calls `body(panel, firstToken, tokenCount)` in parallel. A panel is shared between tasks only to feed idle
// threads, since each expands it anew.
template <typename Body>
void Linears::forEachPanel(size_t panels, size_t tokens, Body body) const {
  ThreadPool& pool = processor_.pool;
  const size_t fewestTokens = compute_ == Compute::kExact ? 32 : kPanel;
  const size_t grain = roundUp(divideUp(tokens, divideUp(2 * pool.size(), panels)), fewestTokens);
  pool.run(panels * divideUp(tokens, grain), [&](size_t task, size_t) {
    const size_t first = task / panels * grain;
    body(task % panels, first, std::min(grain, tokens - first));
  });
}

void Linears::prepare(size_t slot, Matrix left) const {
  if (compute_ == Compute::kExact || left.cols == 0) return;
  const size_t deep = divideUp(left.cols, kPanel);
  processor_.forEachRow(divideUp(left.rows, kPanel) * deep, kPanel * kPanel, [&](size_t task) {
    const size_t group = task / deep;
    const size_t tokens = std::min(kPanel, left.rows - group * kPanel);
    const Matrix part = panelOf(left.rowRange(group * kPanel, tokens), task % deep);
    alignas(64) float turned[kPanel * kPanel];
    for (size_t token = 0; token < tokens; ++token) {
      for (size_t col = 0; col < part.cols; ++col) turned[col * kPanel + token] = part.row(token)[col];
    }
    processor_.kernels.roundSquare(prepared_.at(slot)[group * squaresDeep_ + task % deep], turned, kPanel,
                                   part.cols, tokens);
  });
}

// out[tokens x up to kPanel] (+)= part[tokens x depth] * panel[depth x kPanel]
void Linears::multiplyPart(Matrix out, const Part& part, const float* panel, bool accumulate) const {
  const auto& [slot, left, firstToken, col, depth] = part;
  const Kernels& kernels = processor_.kernels;
  if (compute_ == Compute::kExact) {
    return kernels.multiply({out.rows, out.cols, depth, left.row(firstToken) + col, left.stride, 1, panel,
                             kPanel, out.data, out.stride, accumulate});
  }
  Square weights[kDepth / kPanel];
  roundColumns(kernels, weights, {const_cast<float*>(panel), depth, out.cols, kPanel});
  for (size_t token = 0; token < out.rows; token += kPanel) {
    const Square* tokens = prepared_[slot] + (firstToken + token) / kPanel * squaresDeep_ + col / kPanel;
    kernels.multiplySquares({std::min(kPanel, out.rows - token), out.cols, divideUp(depth, kPanel), tokens,
                             weights, out.row(token), out.stride, accumulate});
  }
}

void Linears::forward(std::initializer_list<LinearOutput> outputs, Matrix input) const {
  const auto panelsOf = [](const LinearOutput& output) { return divideUp(output.weights.rows, kPanel); };
  size_t panels = 0;
  for (const LinearOutput& output : outputs) panels += panelsOf(output);

  prepare(0, input);
  forEachPanel(panels, input.rows, [&](size_t panel, size_t first, size_t count) {
    const LinearOutput* output = outputs.begin();
    for (; panel >= panelsOf(*output); ++output) panel -= panelsOf(*output);

    alignas(64) float scratch[kDepth * kPanel];
    const Matrix out = panelOf(output->values.rowRange(first, count), panel);
    for (size_t col = 0; col < input.cols; col += kDepth) {
      const size_t depth = std::min(kDepth, input.cols - col);
      const float* weights =
          output->weights.transposedPanel(processor_.kernels, scratch, panel * kPanel, col, depth);
      multiplyPart(out, {0, input, first, col, depth}, weights, col > 0);
    }
  });
}

void Linears::backward(Matrix inputGradient, std::initializer_list<LinearGradient> given) const {
  const std::span<const LinearGradient> outputs(given);
  const size_t panels = divideUp(inputGradient.cols, kPanel);
  size_t tallest = 0;
  for (const LinearGradient& output : outputs) tallest = std::max(tallest, output.weights.rows);

  for (size_t slab = 0; slab < tallest; slab += kSlabRows) {
    for (size_t slot = 0; slot < outputs.size(); ++slot) prepare(slot, slabOf(outputs[slot].values, slab));
    forEachPanel(panels, inputGradient.rows, [&](size_t panel, size_t first, size_t count) {
      alignas(64) float scratch[kDepth * kPanel];
      const Matrix out = panelOf(inputGradient.rowRange(first, count), panel);
      for (size_t slot = 0; slot < outputs.size(); ++slot) {
        const Matrix gradient = slabOf(outputs[slot].values, slab);
        for (size_t col = 0; col < gradient.cols; col += kDepth) {
          const size_t depth = std::min(kDepth, gradient.cols - col);
          outputs[slot].weights.expand(processor_.kernels, scratch, slab + col, panel * kPanel, depth);
          multiplyPart(out, {slot, gradient, first, col, depth}, scratch, slab + col > 0 || slot > 0);
        }
      }
    });
  }
}

}  // namespace tritium
