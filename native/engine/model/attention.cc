#include "model/attention.h"

#include <algorithm>
#include <cmath>

#include "model/linear.h"
#include "model/rms_norm.h"

namespace tritium {
namespace {

constexpr size_t kQueryBlock = kPanel;

void transpose(Matrix target, Matrix source) {
  constexpr size_t kStrip = 16;
  for (size_t first = 0; first < source.rows; first += kStrip) {
    const size_t end = std::min(first + kStrip, source.rows);
    for (size_t col = 0; col < source.cols; ++col) {
      for (size_t row = first; row < end; ++row) target.row(col)[row] = source.row(row)[col];
    }
  }
}

void clear(Matrix matrix) {
  for (size_t row = 0; row < matrix.rows; ++row) std::fill_n(matrix.row(row), matrix.cols, 0.0f);
}

}  // namespace

Attention::Attention(Arena& arena, Processor& processor, const Architecture& architecture, size_t length)
    : processor_(processor),
      heads_(architecture.heads),
      groupSize_(architecture.heads / architecture.kvHeads),
      headDim_(architecture.headDim),
      length_(length),
      scale_(1 / std::sqrt(static_cast<float>(headDim_))) {
  for (size_t thread = 0; thread < processor.pool.size(); ++thread) {
    scratch_.push_back({arena.matrix(headDim_, length), arena.matrix(headDim_, length),
                        arena.matrix(kQueryBlock, length), arena.matrix(kQueryBlock, length)});
  }
}

// Returns one head of one window, [length x headDim].
Matrix Attention::headView(Matrix matrix, size_t window, size_t head) const {
  return matrix.rowRange(window * length_, length_).colRange(head * headDim_, headDim_);
}

Qkv Attention::headQkv(const Qkv& inputs, size_t window, size_t head) const {
  return {headView(inputs.queries, window, head), headView(inputs.keys, window, head / groupSize_),
          headView(inputs.values, window, head / groupSize_)};
}

// Returns the causal softmax weights[count x first + count] of queries[count x headDim], which start at
// position `first`, against keysTransposed[headDim x positions].
Matrix Attention::attentionWeights(const Scratch& scratch, Matrix queries, Matrix keysTransposed,
                                   size_t first, size_t slidingWindow) const {
  const Matrix weights = scratch.weights.rowRange(0, queries.rows).colRange(0, first + queries.rows);
  matmul(processor_.kernels, weights, queries, keysTransposed);
  for (size_t row = 0; row < weights.rows; ++row) {
    const size_t visible = first + row + 1;
    const size_t oldest = slidingWindow != 0 && visible > slidingWindow ? visible - slidingWindow : 0;
    std::fill_n(weights.row(row), oldest, 0.0f);
    processor_.kernels.softmax(weights.row(row) + oldest, visible - oldest, scale_);
    std::fill(weights.row(row) + visible, weights.row(row) + weights.cols, 0.0f);
  }
  return weights;
}

// One head's forward pass: out[count x headDim] for queries[count x headDim], which start at position
// `start`.
void Attention::attend(const Scratch& scratch, Matrix out, Matrix queries, const KeyValueCache& head,
                       size_t start, size_t slidingWindow) const {
  for (size_t first = 0; first < queries.rows; first += kQueryBlock) {
    const size_t count = std::min(kQueryBlock, queries.rows - first);
    const Matrix weights = attentionWeights(scratch, queries.rowRange(first, count), head.keysTransposed,
                                            start + first, slidingWindow);
    matmul(processor_.kernels, out.rowRange(first, count), weights, head.values.rowRange(0, weights.cols));
  }
}

// output[queryWidth] for queries[queryWidth] at the last of `positions`. The heads that share their keys are
// the rows of one matmul, and only the sliding window is read. The weights outside it would add zeros.
void Attention::attendOneToken(float* output, const KeyValueCache& cache, float* queries, size_t positions,
                               size_t slidingWindow) const {
  const size_t visible = slidingWindow == 0 ? positions : std::min(positions, slidingWindow);
  const Matrix keys = cache.keysTransposed.colRange(positions - visible, visible);
  const Matrix values = cache.values.rowRange(positions - visible, visible);
  processor_.pool.run(heads_ / groupSize_, [&](size_t group, size_t thread) {
    const size_t shared = group * headDim_;
    const auto headsOf = [&](float* row) {
      return Matrix{row + shared * groupSize_, groupSize_, headDim_, headDim_};
    };
    const Matrix weights = scratch_[thread].weights.rowRange(0, groupSize_).colRange(0, visible);
    matmul(processor_.kernels, weights, headsOf(queries), keys.rowRange(shared, headDim_));
    for (size_t head = 0; head < groupSize_; ++head)
      processor_.kernels.softmax(weights.row(head), visible, scale_);
    matmul(processor_.kernels, headsOf(output), weights, values.colRange(shared, headDim_));
  });
}

void Attention::forward(Matrix attentionOutput, const Qkv& inputs, size_t slidingWindow) const {
  processor_.pool.run(attentionOutput.rows / length_ * heads_, [&](size_t task, size_t thread) {
    const Scratch& scratch = scratch_[thread];
    const Qkv head = headQkv(inputs, task / heads_, task % heads_);
    transpose(scratch.keysTransposed, head.keys);
    attend(scratch, headView(attentionOutput, task / heads_, task % heads_), head.queries,
           {scratch.keysTransposed, head.values}, 0, slidingWindow);
  });
}

void Attention::extend(Matrix attentionOutput, const KeyValueCache& cache, const Qkv& inputs, size_t start,
                       size_t slidingWindow) const {
  transpose(cache.keysTransposed.colRange(start, attentionOutput.rows), inputs.keys);
  for (size_t token = 0; token < attentionOutput.rows; ++token) {
    std::copy_n(inputs.values.row(token), inputs.values.cols, cache.values.row(start + token));
  }
  if (attentionOutput.rows == 1 && groupSize_ <= kQueryBlock)
    return attendOneToken(attentionOutput.data, cache, inputs.queries.data, start + 1, slidingWindow);
  processor_.pool.run(heads_, [&](size_t head, size_t thread) {
    const size_t col = head * headDim_;
    const size_t shared = head / groupSize_ * headDim_;
    attend(scratch_[thread], attentionOutput.colRange(col, headDim_), inputs.queries.colRange(col, headDim_),
           {cache.keysTransposed.rowRange(shared, headDim_), cache.values.colRange(shared, headDim_)}, start,
           slidingWindow);
  });
}

void Attention::backward(const Qkv& gradients, Matrix outputGradient, const Qkv& inputs,
                         size_t slidingWindow) const {
  processor_.pool.run(heads_, [&](size_t head, size_t thread) {
    const Qkv headGradients{headView(gradients.queries, 0, head), headView(gradients.keys, 0, head),
                            headView(gradients.values, 0, head)};
    backwardHead(scratch_[thread], headGradients, headView(outputGradient, 0, head), headQkv(inputs, 0, head),
                 slidingWindow);
  });
  if (groupSize_ == 1) return;
  processor_.forEachRow(length_, gradients.keys.cols, [&](size_t token) {
    sumGroups(gradients.keys.row(token));
    sumGroups(gradients.values.row(token));
  });
}

// One head's backward pass. Every matrix is [length x headDim].
void Attention::backwardHead(const Scratch& scratch, const Qkv& gradients, Matrix outputGradient,
                             const Qkv& inputs, size_t slidingWindow) const {
  const Kernels& kernels = processor_.kernels;
  transpose(scratch.keysTransposed, inputs.keys);
  transpose(scratch.valuesTransposed, inputs.values);
  clear(gradients.keys);
  clear(gradients.values);

  for (size_t first = 0; first < length_; first += kQueryBlock) {
    const size_t count = std::min(kQueryBlock, length_ - first);
    const size_t visible = first + count;
    const Matrix queries = inputs.queries.rowRange(first, count);
    const Matrix outGradient = outputGradient.rowRange(first, count);
    const Matrix weights = attentionWeights(scratch, queries, scratch.keysTransposed, first, slidingWindow);
    matmulTransposed(kernels, gradients.values.rowRange(0, visible), weights, outGradient,
                     OutputMode::kAccumulate);

    // [count x visible]: first the weights' gradient, then, in place, the scores'.
    const Matrix scores = scratch.weightGradients.rowRange(0, count).colRange(0, visible);
    matmul(kernels, scores, outGradient, scratch.valuesTransposed);
    for (size_t row = 0; row < count; ++row) {
      const float* weight = weights.row(row);
      float* score = scores.row(row);
      const float mean = kernels.dot(weight, score, visible);
      for (size_t key = 0; key < visible; ++key) score[key] = (weight[key] * (score[key] - mean)) * scale_;
    }
    matmul(kernels, gradients.queries.rowRange(first, count), scores, inputs.keys.rowRange(0, visible));
    matmulTransposed(kernels, gradients.keys.rowRange(0, visible), scores, queries, OutputMode::kAccumulate);
  }
}

// Sums perQueryHead[heads x headDim] over each group into its first kvHeads rows. This is safe in place:
// group g's sum overwrites head g, which has already been read.
void Attention::sumGroups(float* perQueryHead) const {
  for (size_t head = 1; head < heads_; ++head) {
    float* total = perQueryHead + head / groupSize_ * headDim_;
    const float* part = perQueryHead + head * headDim_;
    if (head % groupSize_ == 0) {
      std::copy_n(part, headDim_, total);
    } else {
      addRow(total, part, headDim_);
    }
  }
}

}  // namespace tritium
