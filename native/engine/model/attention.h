#pragma once

#include <vector>

#include "kernels/processor.h"
#include "model/architecture.h"
#include "support/arena.h"

namespace tritium {

// Attention's inputs or their gradients: queries[tokens x queryWidth], keys and values[tokens x keyWidth].
struct Qkv {
  Matrix queries;
  Matrix keys;
  Matrix values;
};

// One layer's keys and values, by position.
struct KeyValueCache {
  Matrix keysTransposed;  // [keyWidth x positions]
  Matrix values;          // [positions x keyWidth]
};

// Causal grouped-query attention over consecutive windows of equal length. Queries are processed in blocks
// and the backward pass recomputes their weights, so memory is linear in the length. A query sees the last
// `slidingWindow` positions, or all of them if that is 0.
class Attention {
 public:
  Attention(Arena& arena, Processor& processor, const Architecture& architecture, size_t length);

  // attentionOutput[tokens x queryWidth] = softmax(queries * keys^T / sqrt(headDim)) * values, for each head.
  void forward(Matrix attentionOutput, const Qkv& inputs, size_t slidingWindow) const;

  // Like `forward`, bit for bit, for tokens that start at position `start`. Appends their keys and values to
  // the cache.
  void extend(Matrix attentionOutput, const KeyValueCache& cache, const Qkv& inputs, size_t start,
              size_t slidingWindow) const;

  // Computes one window's `gradients` from outputGradient[tokens x queryWidth]. The key and value gradients
  // need [tokens x queryWidth] of space, so that query heads can run in parallel. Their sums end up in the
  // first keyWidth columns.
  void backward(const Qkv& gradients, Matrix outputGradient, const Qkv& inputs, size_t slidingWindow) const;

 private:
  struct Scratch {
    Matrix keysTransposed;    // [headDim x length]
    Matrix valuesTransposed;  // [headDim x length]
    Matrix weights;           // [block x length]
    Matrix weightGradients;   // [block x length]
  };

  Matrix headView(Matrix matrix, size_t window, size_t head) const;
  Qkv headQkv(const Qkv& inputs, size_t window, size_t head) const;
  Matrix attentionWeights(const Scratch& scratch, Matrix queries, Matrix keysTransposed, size_t first,
                          size_t slidingWindow) const;
  void attend(const Scratch& scratch, Matrix out, Matrix queries, const KeyValueCache& head, size_t start,
              size_t slidingWindow) const;
  void attendOneToken(float* output, const KeyValueCache& cache, float* queries, size_t positions,
                      size_t slidingWindow) const;
  void backwardHead(const Scratch& scratch, const Qkv& gradients, Matrix outputGradient, const Qkv& inputs,
                    size_t slidingWindow) const;
  void sumGroups(float* perQueryHead) const;

  Processor& processor_;
  size_t heads_;
  size_t groupSize_;
  size_t headDim_;
  size_t length_;
  float scale_;
  std::vector<Scratch> scratch_;  // one per thread
};

}  // namespace tritium
