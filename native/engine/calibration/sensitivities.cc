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

// A few tokens have huge gradients. Uncapped, they would be the whole sample.
constexpr double kMostTokenWeight = 8;
// The share of a matrix's weight that all its rows get alike, for text unlike the calibration's.
constexpr double kEvenRowShare = 0.2;
constexpr double kEvenWordShare = 0.3;
// Errors in the layers compound, and those in the head do not.
constexpr double kVocabularyDiscount = 0.7;

double total(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

void evenOut(std::span<double> weights, double share) {
  const double mean = total(weights) / static_cast<double>(weights.size());
  for (double& weight : weights) weight = (1 - share) * weight + share * mean;
}

void scale(Matrix matrix, double factor) {
  for (size_t row = 0; row < matrix.rows; ++row) {
    for (size_t col = 0; col < matrix.cols; ++col) matrix.row(row)[col] *= static_cast<float>(factor);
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
  double below = 0;
  for (size_t word = 0; word + 1 < probabilities.size(); ++word) {
    if ((below += probabilities[word]) > draw) return word;
  }
  return probabilities.size() - 1;
}

}  // namespace

Sensitivities::Sensitivities(Arena& arena, Processor& processor, const Architecture& architecture,
                             size_t tokens)
    : processor_(processor),
      architecture_(architecture),
      tokenWeights_(tokens),
      weightedInput_(arena.matrix(tokens, architecture.widestInput())) {
  for (size_t matrix = 0; matrix < architecture.matrixCount(); ++matrix) {
    const MatrixShape shape = architecture.matrixShape(matrix);
    const Projection projection = architecture.projectionAt(matrix);
    const bool sharesInput = projection == kKey || projection == kValue || projection == kUp;
    if (!sharesInput) curvatures_.push_back(arena.matrix(shape.cols, shape.cols));
    curvatureOf_.push_back(curvatures_.size() - 1);
    rowWeights_.emplace_back(shape.rows);
  }
  totalTokenWeights_.resize(curvatures_.size());
}

void Sensitivities::takeLogits(Matrix logits, std::span<const double> draws, Matrix headInput) {
  processor_.forEachRow(logits.rows, logits.cols, [&](size_t token) {
    if (!allFinite({logits.row(token), logits.cols})) {
      throw Failure::stage("the model's logits are not finite; check its weights for extreme values");
    }
    processor_.kernels.softmax(logits.row(token), logits.cols, 1);
  });
  // Here the mean over all labels is known, so rare words need not wait to be drawn.
  const size_t head = architecture_.headIndex();
  addColumns(processor_.pool, rowWeights_[head], logits, [](float p) { return p * (1 - p); });
  processor_.forEachRow(logits.rows, logits.cols, [&](size_t token) {
    logits.row(token)[drawLabel({logits.row(token), logits.cols}, draws[token])] -= 1;
  });
  addTokenWeights(logits);
  addInputs(curvatureOf_[head], headInput);
}

void Sensitivities::takeLinears(std::initializer_list<Output> outputs, Matrix input) {
  for (const Output& output : outputs) {
    addColumns(processor_.pool, rowWeights_[output.matrix], output.gradient, [](float g) { return g * g; });
    addTokenWeights(output.gradient);
  }
  addInputs(curvatureOf_[outputs.begin()->matrix], input);
}

void Sensitivities::takeLookups(Matrix embeddingGradient) {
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

// A token counts by its gradient. Otherwise a window's first, with its huge and harmless activations, rules.
void Sensitivities::addInputs(size_t curvature, Matrix input) {
  const double most = kMostTokenWeight * total(tokenWeights_) / static_cast<double>(input.rows);
  for (double& weight : tokenWeights_) weight = std::min(weight, most);
  totalTokenWeights_[curvature] += total(tokenWeights_);

  const Matrix weighted = weightedInput_.colRange(0, input.cols);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    const auto root = static_cast<float>(std::sqrt(std::exchange(tokenWeights_[token], 0)));
    for (size_t col = 0; col < input.cols; ++col) weighted.row(token)[col] = root * input.row(token)[col];
  });
  processor_.pool.runRanges(input.cols, kPanel, [&](size_t first, size_t count, size_t) {
    const Matrix panel = curvatures_[curvature].rowRange(0, first + count).colRange(first, count);
    multiplyTransposed(processor_.kernels, panel, weighted, weighted.colRange(first, count),
                       Mode::kAccumulate);
  });
}

void Sensitivities::finish() {
  for (size_t index = 0; index < curvatures_.size(); ++index) {
    if (totalTokenWeights_[index] > 0) scale(curvatures_[index], 1 / totalTokenWeights_[index]);
  }
  for (size_t matrix = 0; matrix < rowWeights_.size(); ++matrix) {
    if (architecture_.projectionAt(matrix) != kProjections) evenOut(rowWeights_[matrix], kEvenRowShare);
  }
  finishVocabulary();
}

// A word is looked up about as often as it is predicted, and its lookup is taken to mind every column alike.
void Sensitivities::finishVocabulary() {
  std::vector<double>& words = rowWeights_[architecture_.headIndex()];
  const double headWeight = total(words);
  evenOut(words, kEvenWordShare);
  for (double& weight : words) weight *= kVocabularyDiscount;
  rowWeights_[Architecture::kEmbedding] = words;

  if (!(headWeight > 0)) return;
  const Matrix curvature = curvatures_[curvatureOf_[Architecture::kEmbedding]];
  const auto lookup = static_cast<float>(lookupWeight_ / static_cast<double>(curvature.cols) / headWeight);
  for (size_t col = 0; col < curvature.cols; ++col) curvature.row(col)[col] += lookup;
}

}  // namespace tritium
