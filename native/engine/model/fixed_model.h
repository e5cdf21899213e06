#pragma once

#include "kernels/processor.h"
#include "model/incremental_decoder.h"

namespace tritium {

// A model for inference only: a source model, its naive quantisation or an artifact.
class FixedModel {
 public:
  // Quantises to `naivePlanes` ternary planes, or keeps the stored weights if that is 0.
  FixedModel(Processor& processor, const ModelSource& source, size_t naivePlanes);

  const Decoder& decoder() const { return decoder_; }
  // Returns the last token's logits[vocab]. The prefix shared with the previous call is not recomputed.
  std::vector<float> logitsAfter(std::span<const uint32_t> tokens);

 private:
  Processor& processor_;
  Arena arena_;
  Decoder decoder_;
  std::unique_ptr<IncrementalDecoder> incremental_;
};

}  // namespace tritium
