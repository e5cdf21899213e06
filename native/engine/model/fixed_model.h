#pragma once

#include "kernels/processor.h"
#include "model/decoder.h"

namespace tritium {

// Weights that do not train: a source model, its naive quantisation or an artifact.
class FixedModel {
 public:
  // With no planes the weights stay as they are stored.
  FixedModel(Processor& processor, const ModelSource& source, size_t naivePlanes);

  const Decoder& decoder() const { return decoder_; }

 private:
  Arena arena_;
  Decoder decoder_;
};

}  // namespace tritium
