// Estimates how much an error in the weights hurts the model's predictions. An error e[cols] in row r costs
// about rowWeight[r] * e H e^T, where the Hessian H[cols x cols] is shared by the matrices with one input.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "calibration/symmetric_matrix.h"
#include "kernels/processor.h"
#include "model/architecture.h"
#include "support/arena.h"
#include "training/gradient_sink.h"

namespace tritium {

class Sensitivities final : public GradientSink {
 public:
  // With kBoth, each layer's matrices also get a Hessian of their outputs, unless they have too many.
  enum class Sides { kInputs, kBoth };
  static constexpr size_t kMaxOutputs = 4096;

  Sensitivities(Arena& arena, Processor& processor, const Architecture& architecture, size_t tokens,
                Sides sides);

  // Samples each token's label from logits[tokens x vocab] with draws[tokens], and replaces the logits with
  // their gradient. headInput is [tokens x hidden].
  void onLogits(Matrix logits, std::span<const double> draws, Matrix headInput);
  void onLinearGradients(std::initializer_list<Output> outputs, Matrix input) override;
  // embeddingGradient is [tokens x hidden].
  void onEmbeddingGradient(Matrix embeddingGradient);
  // Normalises the sums. Call it once, after the last window.
  void finish();

  const std::vector<SymmetricMatrix>& hessians() const { return hessians_; }
  size_t hessianIndex(size_t matrix) const { return hessianIndices_[matrix]; }
  // Only its proportions have a meaning.
  const std::optional<SymmetricMatrix>& outputHessian(size_t matrix) const { return outputHessians_[matrix]; }
  std::span<const double> rowWeights(size_t matrix) const { return rowWeights_[matrix]; }

 private:
  void addTokenWeights(Matrix gradient);
  void addInputs(size_t hessian, Matrix input);
  void addOutputs(const SymmetricMatrix& hessian, Matrix gradient);
  void addOuterProducts(const SymmetricMatrix& sum, Matrix weighted);
  void finishVocabulary();

  Processor& processor_;
  const Architecture& architecture_;
  std::vector<SymmetricMatrix> hessians_;
  std::vector<std::optional<SymmetricMatrix>> outputHessians_;
  std::vector<double> totalTokenWeights_;
  std::vector<size_t> hessianIndices_;
  std::vector<std::vector<double>> rowWeights_;
  double lookupWeight_ = 0;

  std::vector<double> tokenWeights_;
  Matrix weighted_;
};

}  // namespace tritium
