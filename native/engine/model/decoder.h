#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/architecture.h"
#include "model/rms_norm.h"
#include "model/source.h"
#include "model/weights.h"

namespace tritium {

// A layer's norm weights and biases. Those that the architecture lacks are empty.
struct LayerVectors {
  RmsNorm attentionNorm;
  RmsNorm mlpNorm;
  RmsNorm queryNorm;
  RmsNorm keyNorm;
  std::span<float> queryBias;
  std::span<float> keyBias;
  std::span<float> valueBias;
};

// A decoder-only transformer's weights. The owner adds the matrices in the storage format that it needs.
class Decoder {
 public:
  Decoder(Arena& arena, Architecture loaded);

  void readVectors(const ModelSource& source);

  // Appends the next matrix in canonical order.
  template <typename Form, typename... Arguments>
  Form& addMatrix(Arena& arena, Arguments... arguments) {
    const MatrixShape shape = architecture.matrixShape(matrices_.size());
    matrices_.push_back(std::make_unique<Form>(arena, shape.rows, shape.cols, arguments...));
    return static_cast<Form&>(*matrices_.back());
  }

  const Weights& embedding() const { return *matrices_[Architecture::kEmbedding]; }
  const Weights& head() const { return *matrices_[architecture.headIndex()]; }
  const Weights& matrix(size_t layer, Projection projection) const {
    return *matrices_[Architecture::matrixIndex(layer, projection)];
  }
  const LayerVectors& vectors(size_t layer) const { return layers_[layer]; }
  const RmsNorm& finalNorm() const { return finalNorm_; }
  // Indexed as Architecture::residualNormCount describes.
  const RmsNorm& residualNorm(size_t index) const {
    if (index / 2 == layers_.size()) return finalNorm_;
    return index % 2 == 0 ? layers_[index / 2].attentionNorm : layers_[index / 2].mlpNorm;
  }

  // Throws for an empty window or a token outside the vocabulary.
  void checkTokens(std::span<const uint32_t> tokens) const;

  const Architecture architecture;

 private:
  struct NamedVector {
    std::string name;
    float* values;
    size_t count;
  };

  std::span<float> addVector(Arena& arena, std::string name, size_t count);

  std::vector<std::unique_ptr<Weights>> matrices_;
  std::vector<NamedVector> vectors_;
  std::vector<LayerVectors> layers_;
  RmsNorm finalNorm_;
};

}  // namespace tritium
