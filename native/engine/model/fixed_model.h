#pragma once

#include "kernels/processor.h"
#include "model/continuation.h"

namespace tritium {

// Weights that do not train: a source model, its naive quantisation or an artifact.
class FixedModel {
 public:
  // With no planes the weights stay as they are stored.
  FixedModel(Processor& processor, const ModelSource& source, size_t naivePlanes);

  const Decoder& decoder() const { return decoder_; }
  // It computes only what follows the tokens that the previous call shares.
  std::vector<float> logitsAfter(std::span<const uint32_t> tokens);

 private:
  Processor& processor_;
  Arena arena_;
  Decoder decoder_;
  std::optional<Continuation> continuation_;
};

}  // namespace tritium
