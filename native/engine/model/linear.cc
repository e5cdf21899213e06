#include "model/linear.h"

#include <algorithm>

#include "support/numbers.h"

namespace tritium {
namespace {

// Weights are expanded this deep at a time, and stay in cache while every token passes them.
constexpr size_t kDepth = 288;
static_assert(kDepth % kTritGroup == 0 && kDepth % kLevelGroup == 0);
// The backward pass takes a tall matrix in slabs, whose gradients all panels then find in cache.
constexpr size_t kSlabRows = 8 * kDepth;

// Tokens a task. A panel is shared between tasks only to feed idle threads, since each expands it anew.
size_t tokensPerTask(size_t tokens, size_t panels, size_t threads) {
  constexpr size_t kFewestTokens = 32;
  return roundUp(divideUp(tokens, divideUp(2 * threads, panels)), kFewestTokens);
}

// Calls `body(panel, firstToken, tokenCount)` in parallel.
template <typename Body>
void forEachPanel(ThreadPool& pool, size_t panels, size_t tokens, Body body) {
  const size_t grain = tokensPerTask(tokens, panels, pool.size());
  pool.run(panels * divideUp(tokens, grain), [&](size_t task, size_t) {
    const size_t first = task / panels * grain;
    body(task % panels, first, std::min(grain, tokens - first));
  });
}

// out[tokens x up to kPanel] (+)= left[tokens x depth] * panel[depth x kPanel]
void multiplyByPanel(const Kernels& kernels, Matrix out, Matrix left, const float* panel, bool accumulate) {
  kernels.multiply({out.rows, out.cols, left.cols, left.data, left.stride, 1, panel, kPanel, out.data,
                    out.stride, accumulate});
}

Matrix panelOf(Matrix matrix, size_t panel) {
  return matrix.colRange(panel * kPanel, std::min(kPanel, matrix.cols - panel * kPanel));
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

void linearForward(Processor& processor, std::initializer_list<LinearOutput> outputs, Matrix input) {
  const auto panelsOf = [](const LinearOutput& output) { return divideUp(output.weights.rows, kPanel); };
  size_t panels = 0;
  for (const LinearOutput& output : outputs) panels += panelsOf(output);

  forEachPanel(processor.pool, panels, input.rows, [&](size_t panel, size_t first, size_t count) {
    const LinearOutput* output = outputs.begin();
    for (; panel >= panelsOf(*output); ++output) panel -= panelsOf(*output);

    alignas(64) float scratch[kDepth * kPanel];
    const Matrix out = panelOf(output->values.rowRange(first, count), panel);
    for (size_t col = 0; col < input.cols; col += kDepth) {
      const size_t depth = std::min(kDepth, input.cols - col);
      const float* weights =
          output->weights.transposedPanel(processor.kernels, scratch, panel * kPanel, col, depth);
      multiplyByPanel(processor.kernels, out, input.rowRange(first, count).colRange(col, depth), weights,
                      col > 0);
    }
  });
}

void linearBackward(Processor& processor, Matrix inputGradient,
                    std::initializer_list<LinearGradient> outputs) {
  const size_t panels = divideUp(inputGradient.cols, kPanel);
  size_t tallest = 0;
  for (const LinearGradient& output : outputs) tallest = std::max(tallest, output.weights.rows);

  for (size_t slab = 0; slab < tallest; slab += kSlabRows) {
    forEachPanel(processor.pool, panels, inputGradient.rows, [&](size_t panel, size_t first, size_t count) {
      alignas(64) float scratch[kDepth * kPanel];
      const Matrix out = panelOf(inputGradient.rowRange(first, count), panel);
      for (const LinearGradient& output : outputs) {
        const size_t end = std::min(slab + kSlabRows, output.weights.rows);
        for (size_t row = slab; row < end; row += kDepth) {
          const size_t depth = std::min(kDepth, end - row);
          output.weights.expand(processor.kernels, scratch, row, panel * kPanel, depth);
          multiplyByPanel(processor.kernels, out, output.values.rowRange(first, count).colRange(row, depth),
                          scratch, row > 0 || &output != outputs.begin());
        }
      }
    });
  }
}

}  // namespace tritium
