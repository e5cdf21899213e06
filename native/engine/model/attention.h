#pragma once

#include <vector>

#include "kernels/processor.h"
#include "model/architecture.h"
#include "support/arena.h"

namespace tritium {

// Values or gradients: queries[tokens x queryWidth], keys and values[tokens x keyWidth].
struct AttentionInputs {
  Matrix queries;
  Matrix keys;
  Matrix values;
};

// One layer's keys and values, by position.
struct KeyValueCache {
  Matrix keysTransposed;  // [keyWidth x positions]
  Matrix values;          // [positions x keyWidth]
};

// Causal grouped-query attention over consecutive windows of one length. Queries go in blocks, and the
// backward pass recomputes their weights, so memory grows with the length and not with its square.
class Attention {
 public:
  Attention(Arena& arena, Processor& processor, const Architecture& architecture, size_t length);

  // attended[tokens x queryWidth]
  void forward(Matrix attended, const AttentionInputs& inputs) const;

  // The same bits for the tokens from position `start` on, whose keys and values join the cache.
  void extend(Matrix attended, const KeyValueCache& cache, const AttentionInputs& inputs, size_t start) const;

  // For one window. Here the gradients of keys and values are [tokens x queryWidth], one for each query
  // head, so that heads run in parallel. Their sums are left in the first keyWidth columns.
  void backward(const AttentionInputs& gradients, Matrix attendedGradient,
                const AttentionInputs& inputs) const;

 private:
  struct Scratch {
    Matrix keysTransposed;    // [headDim x length]
    Matrix valuesTransposed;  // [headDim x length]
    Matrix weights;           // [block x length]
    Matrix weightGradients;   // [block x length]
  };

  Matrix headOf(Matrix matrix, size_t window, size_t head) const;
  AttentionInputs inputsOf(const AttentionInputs& inputs, size_t window, size_t head) const;
  Matrix weigh(const Scratch& scratch, Matrix queries, Matrix keysTransposed, size_t first) const;
  void attend(const Scratch& scratch, Matrix out, Matrix queries, const KeyValueCache& head,
              size_t start) const;
  void backwardHead(const Scratch& scratch, const AttentionInputs& gradients, Matrix attendedGradient,
                    const AttentionInputs& inputs) const;
  void sumGroups(float* perQueryHead) const;

  Processor& processor_;
  size_t heads_;
  size_t groupSize_;
  size_t headDim_;
  size_t length_;
  float scale_;
  std::vector<Scratch> scratch_;  // one a thread
};

}  // namespace tritium
