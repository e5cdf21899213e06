#include "calibration/sensitivities.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "model/linear.h"
#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// Caps a token's weight at this multiple of the mean, since a few huge gradients would dominate otherwise.
constexpr double kMaxTokenWeight = 8;
// Row weights move this fraction of the way to their mean, to allow for text unlike the calibration text.
constexpr double kRowSmoothing = 0.2;
constexpr double kVocabularySmoothing = 0.3;
// Errors in the layers compound and those in the head do not, so the head counts for less.
constexpr double kVocabularyDiscount = 0.7;

double total(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

void smoothTowardsMean(std::span<double> weights, double fraction) {
  const double mean = total(weights) / static_cast<double>(weights.size());
  for (double& weight : weights) weight = (1 - fraction) * weight + fraction * mean;
}

void scale(const SymmetricMatrix& matrix, double factor) {
  for (size_t index = 0; index < matrix.panels(); ++index) {
    const Matrix panel = matrix.panel(index);
    for (float& value : std::span(panel.data, panel.rows * panel.stride)) value *= static_cast<float>(factor);
  }
}

// weights[col] += the sum over the rows of term(values[row][col])
template <typename Term>
void addColumns(ThreadPool& pool, std::span<double> weights, Matrix values, Term term) {
  constexpr size_t kColumns = 256;
  pool.runRanges(values.cols, kColumns, [&](size_t first, size_t count, size_t) {
    float sums[kColumns] = {};
    for (size_t row = 0; row < values.rows; ++row) {
      for (size_t col = 0; col < count; ++col) sums[col] += term(values.row(row)[first + col]);
    }
    for (size_t col = 0; col < count; ++col) weights[first + col] += sums[col];
  });
}

size_t drawLabel(std::span<const float> probabilities, double draw) {
  double cumulative = 0;
  for (size_t token = 0; token + 1 < probabilities.size(); ++token) {
    if ((cumulative += probabilities[token]) > draw) return token;
  }
  return probabilities.size() - 1;
}

}  // namespace

Sensitivities::Sensitivities(Arena& arena, Processor& processor, const Architecture& architecture,
                             size_t tokens, Sides sides)
    : processor_(processor),
      architecture_(architecture),
      tokenWeights_(tokens),
      weighted_(arena.matrix(tokens, std::max(architecture.widestInput(), architecture.keyWidth()))) {
  for (size_t matrix = 0; matrix < architecture.matrixCount(); ++matrix) {
    const MatrixShape shape = architecture.matrixShape(matrix);
    const Projection projection = architecture.projectionAt(matrix);
    const bool sharesInput = projection == kKey || projection == kValue || projection == kUp;
    if (!sharesInput) hessians_.emplace_back(arena, shape.cols);
    hessianIndices_.push_back(hessians_.size() - 1);
    rowWeights_.emplace_back(shape.rows);
    outputHessians_.emplace_back();
    if (sides == Sides::kBoth && projection != kProjections && shape.rows <= kMaxOutputs)
      outputHessians_.back().emplace(arena, shape.rows);
  }
  totalTokenWeights_.resize(hessians_.size());
}

void Sensitivities::onLogits(Matrix logits, std::span<const double> draws, Matrix headInput) {
  processor_.forEachRow(logits.rows, logits.cols, [&](size_t token) {
    if (!allFinite({logits.row(token), logits.cols})) {
      throw Failure::stage("the model's logits are not finite; check its weights for extreme values");
    }
    processor_.kernels.softmax(logits.row(token), logits.cols, 1);
  });
  // The expected squared gradient over all labels is p * (1 - p), so rare tokens count without being sampled.
  const size_t head = architecture_.headIndex();
  addColumns(processor_.pool, rowWeights_[head], logits, [](float p) { return p * (1 - p); });
  processor_.forEachRow(logits.rows, logits.cols, [&](size_t token) {
    logits.row(token)[drawLabel({logits.row(token), logits.cols}, draws[token])] -= 1;
  });
  addTokenWeights(logits);
  addInputs(hessianIndices_[head], headInput);
}

void Sensitivities::onLinearGradients(std::initializer_list<Output> outputs, Matrix input) {
  for (const Output& output : outputs) {
    if (outputHessians_[output.matrix]) addOutputs(*outputHessians_[output.matrix], output.gradient);
    addColumns(processor_.pool, rowWeights_[output.matrix], output.gradient, [](float g) { return g * g; });
    addTokenWeights(output.gradient);
  }
  addInputs(hessianIndices_[outputs.begin()->matrix], input);
}

void Sensitivities::onEmbeddingGradient(Matrix embeddingGradient) {
  for (size_t token = 0; token < embeddingGradient.rows; ++token) {
    const float* gradient = embeddingGradient.row(token);
    lookupWeight_ += processor_.kernels.dot(gradient, gradient, embeddingGradient.cols);
  }
}

void Sensitivities::addTokenWeights(Matrix gradient) {
  processor_.forEachRow(gradient.rows, gradient.cols, [&](size_t token) {
    tokenWeights_[token] += processor_.kernels.dot(gradient.row(token), gradient.row(token), gradient.cols);
  });
}

// Adds input^T * input to a Hessian, for input[tokens x cols]. Tokens are weighted by their squared gradient,
// or a window's first token would dominate with its huge but harmless activations.
void Sensitivities::addInputs(size_t hessian, Matrix input) {
  const double cap = kMaxTokenWeight * total(tokenWeights_) / static_cast<double>(input.rows);
  for (double& weight : tokenWeights_) weight = std::min(weight, cap);
  totalTokenWeights_[hessian] += total(tokenWeights_);

  const Matrix weighted = weighted_.colRange(0, input.cols);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    const auto root = static_cast<float>(std::sqrt(std::exchange(tokenWeights_[token], 0)));
    for (size_t col = 0; col < input.cols; ++col) weighted.row(token)[col] = root * input.row(token)[col];
  });
  addOuterProducts(hessians_[hessian], weighted);
}

// Adds gradient^T * gradient to a Hessian, for gradient[tokens x rows], with the same cap on tokens.
void Sensitivities::addOutputs(const SymmetricMatrix& hessian, Matrix gradient) {
  std::vector<double> squares(gradient.rows);
  processor_.forEachRow(gradient.rows, gradient.cols, [&](size_t token) {
    squares[token] = processor_.kernels.dot(gradient.row(token), gradient.row(token), gradient.cols);
  });
  const double cap = kMaxTokenWeight * total(squares) / static_cast<double>(gradient.rows);
  const Matrix capped = weighted_.colRange(0, gradient.cols);
  processor_.forEachRow(gradient.rows, gradient.cols, [&](size_t token) {
    const auto root = static_cast<float>(squares[token] > cap ? std::sqrt(cap / squares[token]) : 1);
    for (size_t col = 0; col < gradient.cols; ++col) capped.row(token)[col] = root * gradient.row(token)[col];
  });
  addOuterProducts(hessian, capped);
}

void Sensitivities::addOuterProducts(const SymmetricMatrix& sum, Matrix weighted) {
  processor_.pool.run(sum.panels(), [&](size_t index, size_t) {
    const Matrix panel = sum.panel(index);
    // A packed piece of the right operand stays in the first cache while all rows use it.
    constexpr size_t kTokens = 128;
    alignas(64) float packed[kTokens * kPanel];
    for (size_t first = 0; first < weighted.rows; first += kTokens) {
      const Matrix left = weighted.rowRange(first, std::min(kTokens, weighted.rows - first));
      const Matrix right{packed, left.rows, panel.cols, kPanel};
      for (size_t token = 0; token < left.rows; ++token)
        std::copy_n(left.row(token) + index * kPanel, panel.cols, right.row(token));
      matmulTransposed(processor_.kernels, panel, left, right, OutputMode::kAccumulate);
    }
  });
}

void Sensitivities::finish() {
  for (size_t index = 0; index < hessians_.size(); ++index) {
    if (totalTokenWeights_[index] > 0) scale(hessians_[index], 1 / totalTokenWeights_[index]);
  }
  for (size_t matrix = 0; matrix < rowWeights_.size(); ++matrix) {
    if (architecture_.projectionAt(matrix) != kProjections)
      smoothTowardsMean(rowWeights_[matrix], kRowSmoothing);
  }
  finishVocabulary();
}

// Gives the embedding the head's row weights, since a token is looked up about as often as it is predicted. A
// lookup is assumed to be equally sensitive to every column.
void Sensitivities::finishVocabulary() {
  std::vector<double>& tokenRows = rowWeights_[architecture_.headIndex()];
  const double headWeight = total(tokenRows);
  smoothTowardsMean(tokenRows, kVocabularySmoothing);
  for (double& weight : tokenRows) weight *= kVocabularyDiscount;
  rowWeights_[Architecture::kEmbedding] = tokenRows;

  if (!(headWeight > 0)) return;
  const SymmetricMatrix& hessian = hessians_[hessianIndices_[Architecture::kEmbedding]];
  const auto lookup = static_cast<float>(lookupWeight_ / static_cast<double>(hessian.size()) / headWeight);
  for (size_t col = 0; col < hessian.size(); ++col) hessian.at(col, col) += lookup;
}

}  // namespace tritium
