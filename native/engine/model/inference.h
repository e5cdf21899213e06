// Forward passes that keep no activations: scoring, and the teacher's probabilities.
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

  // Receives one token's logits[vocab], which are finite and may be overwritten.
  using Consumer = std::function<void(size_t token, std::span<float> logits)>;
  // Runs the model on the tokens, and calls `consume` for each one, in parallel.
  void run(std::span<const uint32_t> tokens, const Consumer& consume);

  // The two halves of `run`. `logitsFrom` returns the logits of some tokens from `first` on, which stay valid
  // until its next call, and are not checked.
  void runLayers(std::span<const uint32_t> tokens);
  Matrix logitsFrom(size_t first);

 private:
  Processor& processor_;
  const Decoder& decoder_;
  ForwardPass pass_;
  LayerActivations activations_;
  Matrix residual_;
  Matrix logits_;
};

void requireFiniteLogits(std::span<const float> logits);

// Returns the summed negative log likelihood of all tokens of one window but the first.
double scoreWindow(Processor& processor, const Decoder& decoder, std::span<const uint32_t> tokens);

// Sums over the same tokens as scoreWindow's.
struct Comparison {
  double loss = 0;
  double referenceLoss = 0;
  // The KL divergence of the model's probabilities from the reference's.
  double divergence = 0;
  // The tokens at which both models rank the same next token first.
  size_t agreements = 0;
};

Comparison compareWindow(Processor& processor, const Decoder& decoder, const Decoder& reference,
                         std::span<const uint32_t> tokens);

// Returns the memory that scoreWindow allocates.
size_t scoringBytes(Processor& processor, const Decoder& decoder, size_t length);

// Concatenated windows of `length` tokens each.
struct Batch {
  std::vector<uint32_t> tokens;
  size_t length;
};

// Writes [tokens x vocab] next-token probabilities.
void writeProbabilities(Processor& processor, const Decoder& decoder, const Batch& batch,
                        const FilePosition& target);

// Writes [tokens x entries] sparse samples of those probabilities, using draws[tokens].
void writeSamples(Processor& processor, const Decoder& decoder, const Batch& batch,
                  std::span<const double> draws, size_t entries, const FilePosition& target);

}  // namespace tritium
