#pragma once

#include <span>
#include <vector>

#include "model/forward.h"

namespace tritium {

// Decodes with a KV cache, so that extending a sequence costs only its new tokens.
class IncrementalDecoder {
 public:
  IncrementalDecoder(Processor& processor, const Decoder& decoder, size_t positions);

  // Returns the last token's logits[vocab], bit-identical to a full forward pass. At most `capacity` tokens.
  std::vector<float> logitsAfter(std::span<const uint32_t> tokens);

  // Takes over the tokens, keys and values of a decoder of the same model and a smaller capacity.
  void copyCache(const IncrementalDecoder& smaller);

  const size_t capacity;

 private:
  // Runs tokens that follow the cached ones, and returns the last layer's output[tokens x hidden].
  Matrix feed(std::span<const uint32_t> tokens);

  Processor& processor_;
  const Decoder& decoder_;
  Arena arena_;
  ForwardPass pass_;
  LayerActivations activations_;
  Matrix residual_;
  std::vector<KeyValueCache> layers_;
  std::vector<uint32_t> cachedTokens_;
};

}  // namespace tritium
