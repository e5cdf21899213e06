// How much the model's predictions suffer from an error in its weights. An error e[cols] in row r costs
// about rowWeight[r] * e H e^T, where the curvature H is shared by the matrices that read one input.
#pragma once

#include <span>
#include <vector>

#include "kernels/processor.h"
#include "model/architecture.h"
#include "support/arena.h"
#include "training/gradient_sink.h"

namespace tritium {

class Sensitivities final : public GradientSink {
 public:
  Sensitivities(Arena& arena, Processor& processor, const Architecture& architecture, size_t tokens);

  // Draws each token's label from logits[tokens x vocab], and replaces them with their gradient.
  void takeLogits(Matrix logits, std::span<const double> draws, Matrix headInput);
  void takeLinears(std::initializer_list<Output> outputs, Matrix input) override;
  void takeLookups(Matrix embeddingGradient);
  // Comes once, after the last window.
  void finish();

  // Only their upper triangles count.
  const std::vector<Matrix>& curvatures() const { return curvatures_; }
  size_t curvatureOf(size_t matrix) const { return curvatureOf_[matrix]; }
  std::span<const double> rowWeights(size_t matrix) const { return rowWeights_[matrix]; }

 private:
  void addTokenWeights(Matrix gradient);
  void addInputs(size_t curvature, Matrix input);
  void finishVocabulary();

  Processor& processor_;
  const Architecture& architecture_;
  std::vector<Matrix> curvatures_;
  std::vector<double> totalTokenWeights_;
  std::vector<size_t> curvatureOf_;
  std::vector<std::vector<double>> rowWeights_;
  double lookupWeight_ = 0;

  std::vector<double> tokenWeights_;
  Matrix weightedInput_;
};

}  // namespace tritium
