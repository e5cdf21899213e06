#include "model/attention.h"

#include <algorithm>
#include <cmath>

#include "model/linear.h"
#include "model/rows.h"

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

Matrix Attention::headOf(Matrix matrix, size_t window, size_t head) const {
  return matrix.rowRange(window * length_, length_).colRange(head * headDim_, headDim_);
}

AttentionInputs Attention::inputsOf(const AttentionInputs& inputs, size_t window, size_t head) const {
  return {headOf(inputs.queries, window, head), headOf(inputs.keys, window, head / groupSize_),
          headOf(inputs.values, window, head / groupSize_)};
}

// [queries x keys up to the last query]: the weights of a block of queries, the first at position `first`.
Matrix Attention::weigh(const Scratch& scratch, Matrix queries, Matrix keysTransposed, size_t first) const {
  const Matrix weights = scratch.weights.rowRange(0, queries.rows).colRange(0, first + queries.rows);
  multiply(processor_.kernels, weights, queries, keysTransposed);
  for (size_t row = 0; row < weights.rows; ++row) {
    const size_t visible = first + row + 1;
    processor_.kernels.softmax(weights.row(row), visible, scale_);
    std::fill(weights.row(row) + visible, weights.row(row) + weights.cols, 0.0f);
  }
  return weights;
}

// For one head's queries, the first at position `start`.
void Attention::attend(const Scratch& scratch, Matrix out, Matrix queries, const KeyValueCache& head,
                       size_t start) const {
  for (size_t first = 0; first < queries.rows; first += kQueryBlock) {
    const size_t count = std::min(kQueryBlock, queries.rows - first);
    const Matrix weights = weigh(scratch, queries.rowRange(first, count), head.keysTransposed, start + first);
    multiply(processor_.kernels, out.rowRange(first, count), weights, head.values.rowRange(0, weights.cols));
  }
}

void Attention::forward(Matrix attended, const AttentionInputs& inputs) const {
  processor_.pool.run(attended.rows / length_ * heads_, [&](size_t task, size_t thread) {
    const Scratch& scratch = scratch_[thread];
    const AttentionInputs head = inputsOf(inputs, task / heads_, task % heads_);
    transpose(scratch.keysTransposed, head.keys);
    attend(scratch, headOf(attended, task / heads_, task % heads_), head.queries,
           {scratch.keysTransposed, head.values}, 0);
  });
}

void Attention::extend(Matrix attended, const KeyValueCache& cache, const AttentionInputs& inputs,
                       size_t start) const {
  transpose(cache.keysTransposed.colRange(start, attended.rows), inputs.keys);
  for (size_t token = 0; token < attended.rows; ++token) {
    std::copy_n(inputs.values.row(token), inputs.values.cols, cache.values.row(start + token));
  }
  processor_.pool.run(heads_, [&](size_t head, size_t thread) {
    const size_t col = head * headDim_;
    const size_t shared = head / groupSize_ * headDim_;
    attend(scratch_[thread], attended.colRange(col, headDim_), inputs.queries.colRange(col, headDim_),
           {cache.keysTransposed.rowRange(shared, headDim_), cache.values.colRange(shared, headDim_)}, start);
  });
}

void Attention::backward(const AttentionInputs& gradients, Matrix attendedGradient,
                         const AttentionInputs& inputs) const {
  processor_.pool.run(heads_, [&](size_t head, size_t thread) {
    const AttentionInputs headGradients{headOf(gradients.queries, 0, head), headOf(gradients.keys, 0, head),
                                        headOf(gradients.values, 0, head)};
    backwardHead(scratch_[thread], headGradients, headOf(attendedGradient, 0, head),
                 inputsOf(inputs, 0, head));
  });
  if (groupSize_ == 1) return;
  processor_.forEachRow(length_, gradients.keys.cols, [&](size_t token) {
    sumGroups(gradients.keys.row(token));
    sumGroups(gradients.values.row(token));
  });
}

// Every matrix is [length x headDim].
void Attention::backwardHead(const Scratch& scratch, const AttentionInputs& gradients,
                             Matrix attendedGradient, const AttentionInputs& inputs) const {
  const Kernels& kernels = processor_.kernels;
  transpose(scratch.keysTransposed, inputs.keys);
  transpose(scratch.valuesTransposed, inputs.values);
  clear(gradients.keys);
  clear(gradients.values);

  for (size_t first = 0; first < length_; first += kQueryBlock) {
    const size_t count = std::min(kQueryBlock, length_ - first);
    const size_t visible = first + count;
    const Matrix queries = inputs.queries.rowRange(first, count);
    const Matrix outGradient = attendedGradient.rowRange(first, count);
    const Matrix weights = weigh(scratch, queries, scratch.keysTransposed, first);
    multiplyTransposed(kernels, gradients.values.rowRange(0, visible), weights, outGradient,
                       Mode::kAccumulate);

    // The gradient of the weights, then in its place that of the scores.
    const Matrix scores = scratch.weightGradients.rowRange(0, count).colRange(0, visible);
    multiply(kernels, scores, outGradient, scratch.valuesTransposed);
    for (size_t row = 0; row < count; ++row) {
      const float* weight = weights.row(row);
      float* score = scores.row(row);
      const float mean = kernels.dot(weight, score, visible);
      for (size_t key = 0; key < visible; ++key) score[key] = (weight[key] * (score[key] - mean)) * scale_;
    }
    multiply(kernels, gradients.queries.rowRange(first, count), scores, inputs.keys.rowRange(0, visible));
    multiplyTransposed(kernels, gradients.keys.rowRange(0, visible), scores, queries, Mode::kAccumulate);
  }
}

// In place: the sum of group g lands on head g, which belongs to a group that is already summed.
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
