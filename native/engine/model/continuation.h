#pragma once

#include <span>
#include <vector>

#include "model/forward.h"

namespace tritium {

// The keys and values of a sequence, so that a longer one costs only its new tokens.
class Continuation {
 public:
  Continuation(Processor& processor, const Decoder& decoder, size_t positions);

  // The last token's logits, with the bits of a whole forward pass. At most `capacity` tokens.
  std::vector<float> logitsAfter(std::span<const uint32_t> tokens);

  const size_t capacity;

 private:
  // Returns the last layer's output for these tokens, which follow those that are held.
  Matrix feed(std::span<const uint32_t> tokens);

  Processor& processor_;
  const Decoder& decoder_;
  Arena arena_;
  ForwardPass pass_;
  LayerActivations activations_;
  Matrix stream_;
  std::vector<KeyValueCache> layers_;
  std::vector<uint32_t> held_;
};

}  // namespace tritium
