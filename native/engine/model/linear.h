// Products of activations with weights, cut into panels and spread over the threads.
#pragma once

#include <array>
#include <initializer_list>

#include "kernels/processor.h"
#include "model/architecture.h"
#include "model/weights.h"
#include "support/matrix.h"

namespace tritium {

enum class Mode { kOverwrite, kAccumulate };

// out = left * right, on the calling thread.
void multiply(const Kernels& kernels, Matrix out, Matrix left, Matrix right, Mode mode = Mode::kOverwrite);
// out = left^T * right, on the calling thread.
void multiplyTransposed(const Kernels& kernels, Matrix out, Matrix left, Matrix right,
                        Mode mode = Mode::kOverwrite);

struct LinearOutput {
  const Weights& weights;
  Matrix values;  // [tokens x weights.rows]
};

struct LinearGradient {
  const Weights& weights;
  Matrix values;  // [tokens x weights.rows]
};

// In kFast both factors of a product with weights, or of their gradient, are first rounded to squares of
// bytes.
enum class Compute { kExact, kFast };

// Rounds values[depth x up to kPanel] into a square for each kPanel of its depth.
void roundColumns(const Kernels& kernels, Square* squares, Matrix values);

class Linears {
 public:
  // Only kFast takes memory, and is limited to that many tokens.
  Linears(Arena& arena, Processor& processor, const Architecture& architecture, size_t tokens,
          Compute compute);

  // Each output = input[tokens x cols] * its weights^T.
  void forward(std::initializer_list<LinearOutput> outputs, Matrix input) const;
  // inputGradient[tokens x cols] = the sum of each output's gradient * its weights.
  void backward(Matrix inputGradient, std::initializer_list<LinearGradient> outputs) const;

 private:
  // Queries, keys and values.
  static constexpr size_t kMostOutputs = 3;

  // `depth` columns of a left factor that has been prepared in `slot`.
  struct Part {
    size_t slot;
    Matrix left;
    size_t firstToken;
    size_t col;
    size_t depth;
  };

  template <typename Body>
  void forEachPanel(size_t panels, size_t tokens, Body body) const;
  void prepare(size_t slot, Matrix left) const;
  void multiplyPart(Matrix out, const Part& part, const float* panel, bool accumulate) const;

  Processor& processor_;
  Compute compute_;
  size_t squaresDeep_ = 0;
  // Each is [groups of kPanel tokens][squaresDeep_].
  std::array<Square*, kMostOutputs> prepared_{};
};

}  // namespace tritium
