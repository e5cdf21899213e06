#pragma once

#include <span>

#include "kernels/processor.h"
#include "model/attention.h"
#include "model/decoder.h"
#include "model/linear.h"
#include "model/rope.h"

namespace tritium {

// The intermediate results of one transformer layer.
struct LayerActivations {
  LayerActivations(Arena& arena, const Architecture& architecture, size_t tokens);

  // Returns a view of the first `tokens` rows.
  LayerActivations first(size_t tokens) const;

  Matrix attentionInput;   // [tokens x hidden], after the norm
  Qkv qkv;                 // after the biases, per-head norms and RoPE
  Matrix rawQueries;       // [tokens x queryWidth], before the per-head norm; aliases qkv.queries without one
  Matrix rawKeys;          // [tokens x keyWidth], likewise
  Matrix attentionOutput;  // [tokens x queryWidth]
  Matrix midResidual;      // [tokens x hidden], the residual stream between attention and the MLP
  Matrix mlpInput;         // [tokens x hidden], after the norm
  Matrix gate;             // [tokens x intermediate]
  Matrix up;               // [tokens x intermediate]
  Matrix gated;            // [tokens x intermediate], silu(gate) * up
};

// Where a pass's rows lie in their windows: row i is at position `first + i % period`.
struct Positions {
  size_t first;
  size_t period;
};

// The decoder's forward pass over consecutive windows of equal length. Windows do not affect each other.
class ForwardPass {
 public:
  // Compute::kFast supports only one window at a time.
  ForwardPass(Arena& arena, Processor& processor, const Decoder& decoder, size_t length,
              Compute compute = Compute::kExact);

  // Fills the RoPE tables; call it before the first layer. The constructor cannot, because a measuring arena
  // provides no memory.
  void prepare() { rope_.tabulate(decoder_.architecture.ropeFrequencies); }

  // residual[tokens x hidden] = the tokens' rows of the embedding[vocab x hidden].
  void embed(Matrix residual, std::span<const uint32_t> tokens) const;
  // One transformer layer, from input[tokens x hidden] to output[tokens x hidden], which may be the same.
  void layerForward(size_t layer, Matrix output, const LayerActivations& activations, Matrix input) const;
  // The layer's first part, for callers with a KV cache: from input[tokens x hidden] to activations.qkv.
  void beforeAttention(size_t layer, const LayerActivations& activations, Matrix input,
                       Positions positions) const;
  // The layer's last part: from activations.attentionOutput and input[tokens x hidden] to
  // output[tokens x hidden].
  void afterAttention(size_t layer, Matrix output, const LayerActivations& activations, Matrix input) const;
  // output[tokens x hidden] = RMSNorm of each row of input[tokens x hidden], which may be the same.
  void normForward(const RmsNorm& norm, Matrix output, Matrix input) const;

  const Linears& linears() const { return linears_; }
  const Rope& rope() const { return rope_; }
  const Attention& attention() const { return attention_; }

 private:
  void qkvForward(size_t layer, const LayerActivations& activations, Positions positions) const;

  Processor& processor_;
  const Decoder& decoder_;
  size_t length_;
  Linears linears_;
  Rope rope_;
  Attention attention_;
};

}  // namespace tritium
