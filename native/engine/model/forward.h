#pragma once

#include <span>

#include "kernels/processor.h"
#include "model/attention.h"
#include "model/decoder.h"
#include "model/linear.h"
#include "model/rope.h"

namespace tritium {

// What a layer computes between its input and its output. Each matrix has a row for each token.
struct LayerActivations {
  LayerActivations(Arena& arena, const Architecture& architecture, size_t tokens);

  // The same memory, for fewer tokens.
  LayerActivations first(size_t tokens) const;

  Matrix attentionInput;  // normalised
  AttentionInputs heads;  // as attention reads them
  Matrix rawQueries;      // before the per-head norm; without one, the same memory as heads.queries
  Matrix rawKeys;
  Matrix attended;
  Matrix middle;    // the residual stream between attention and the MLP
  Matrix mlpInput;  // normalised
  Matrix gate;
  Matrix up;
  Matrix gated;
};

// The decoder's forward operations over consecutive windows of one length. No token's result depends
// on the other windows. Residual streams are [tokens x hidden].
class ForwardPass {
 public:
  // kFast takes one window at a time.
  ForwardPass(Arena& arena, Processor& processor, const Decoder& decoder, size_t length,
              Compute compute = Compute::kExact);

  // Must come before the first layer. It is apart so that a pass can be measured without memory.
  void prepare() { rope_.tabulate(decoder_.architecture.ropeFrequencies); }

  void embed(Matrix stream, std::span<const uint32_t> tokens) const;
  // `output` may be `input`.
  void runLayer(size_t layer, Matrix output, const LayerActivations& activations, Matrix input) const;
  // A layer's two ends, for a caller with its own keys. The first token is at position `start`.
  void beforeAttention(size_t layer, const LayerActivations& activations, Matrix input, size_t start) const;
  void afterAttention(size_t layer, Matrix output, const LayerActivations& activations, Matrix input) const;
  void normalise(const Norm& norm, Matrix output, Matrix input) const;

  const Linears& linears() const { return linears_; }
  const Rope& rope() const { return rope_; }
  const Attention& attention() const { return attention_; }

 private:
  void positionHeads(const LayerConstants& constants, const LayerActivations& activations,
                     size_t start) const;

  Processor& processor_;
  const Decoder& decoder_;
  size_t length_;
  Linears linears_;
  Rope rope_;
  Attention attention_;
};

}  // namespace tritium
