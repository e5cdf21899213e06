// Linear layers: matmuls of activations with weights, split into panels across the threads.
#pragma once

#include <array>
#include <initializer_list>

#include "kernels/processor.h"
#include "model/architecture.h"
#include "model/weights.h"
#include "support/matrix.h"

namespace tritium {

enum class OutputMode { kOverwrite, kAccumulate };

// out[m x n] (+)= left[m x k] * right[k x n], on the calling thread.
void matmul(const Kernels& kernels, Matrix out, Matrix left, Matrix right,
            OutputMode mode = OutputMode::kOverwrite);
// out[m x n] (+)= left[k x m]^T * right[k x n], on the calling thread.
void matmulTransposed(const Kernels& kernels, Matrix out, Matrix left, Matrix right,
                      OutputMode mode = OutputMode::kOverwrite);

struct LinearOutput {
  const Weights& weights;
  Matrix values;  // [tokens x weights.rows]
};

struct LinearGradient {
  const Weights& weights;
  Matrix values;  // [tokens x weights.rows]
};

// kFast quantises both operands to int8 tiles in the linear layers' forward and backward matmuls.
enum class Compute { kExact, kFast };

// Quantises values[depth x up to kPanel] to one tile for each kPanel of depth.
void quantiseTiles(const Kernels& kernels, Int8Tile* tiles, Matrix values);

class Linears {
 public:
  // Only kFast allocates memory, and it then accepts at most `tokens` rows.
  Linears(Arena& arena, Processor& processor, const Architecture& architecture, size_t tokens,
          Compute compute);

  // For each output, values[tokens x rows] = input[tokens x cols] * weights[rows x cols]^T.
  void forward(std::initializer_list<LinearOutput> outputs, Matrix input) const;
  // inputGradient[tokens x cols] = the sum over the outputs of values[tokens x rows] * weights[rows x cols].
  void backward(Matrix inputGradient, std::initializer_list<LinearGradient> outputs) const;

 private:
  // Queries, keys and values.
  static constexpr size_t kMaxOutputs = 3;

  // `depth` columns of the left operand. In kFast its int8 tiles are in `slot`.
  struct Part {
    size_t slot;
    Matrix left;
    size_t firstToken;
    size_t col;
    size_t depth;
  };

  template <typename Body>
  void forEachPanel(size_t panels, size_t tokens, Body body) const;
  void quantiseInput(size_t slot, Matrix left) const;
  void matmulPart(Matrix out, const Part& part, const float* panel, bool accumulate) const;

  Processor& processor_;
  Compute compute_;
  size_t depthTiles_ = 0;
  // Each is [groups of kPanel tokens][depthTiles_].
  std::array<Int8Tile*, kMaxOutputs> inputTiles_{};
};

}  // namespace tritium
