// Passes that keep no activations: scoring, and the teacher's probabilities.
#pragma once

#include <functional>
#include <span>

#include "kernels/processor.h"
#include "model/forward.h"
#include "support/file.h"

namespace tritium {

// A forward pass over whole windows of one length.
class Inference {
 public:
  Inference(Arena& arena, Processor& processor, const Decoder& decoder, size_t tokens, size_t length);

  // Calls `consume` in parallel. The logits are finite, and may be overwritten.
  using Consumer = std::function<void(size_t token, std::span<float> logits)>;
  void run(std::span<const uint32_t> tokens, const Consumer& consume);

 private:
  Processor& processor_;
  const Decoder& decoder_;
  ForwardPass pass_;
  LayerActivations activations_;
  Matrix stream_;
  Matrix logits_;
};

void requireFiniteLogits(std::span<const float> logits);

// The negative log likelihood of tokens 1.. of one window.
double scoreWindow(Processor& processor, const Decoder& decoder, std::span<const uint32_t> tokens);

// The memory that scoreWindow takes while it runs.
size_t scoringBytes(Processor& processor, const Decoder& decoder, size_t length);

// Whole windows of `length` tokens, joined.
struct Batch {
  std::vector<uint32_t> tokens;
  size_t length;
};

// Writes [tokens x vocab] next-token probabilities.
void writeProbabilities(Processor& processor, const Decoder& decoder, const Batch& batch,
                        const FilePosition& target);

// Writes [tokens x entries] samples of those probabilities, each row placed by its own draw.
void writeSamples(Processor& processor, const Decoder& decoder, const Batch& batch,
                  std::span<const double> draws, size_t entries, const FilePosition& target);

}  // namespace tritium
