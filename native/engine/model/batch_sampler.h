#pragma once

#include <span>
#include <vector>

#include "model/forward.h"

namespace tritium {

// Continues many windows in lockstep, with a KV cache, so that each weight is read once for all of them. A
// window's logits are bit-identical to those of a full forward pass, whatever the other windows are.
class BatchSampler {
 public:
  BatchSampler(Processor& processor, const Decoder& decoder, size_t windows, size_t length);

  // Takes each window's token at `position`, which must follow the previous call's. Returns, for each window,
  // the first token at which the running sum of the next token's probabilities passes its draw.
  std::vector<uint32_t> sampleNext(size_t position, std::span<const uint32_t> tokens,
                                   std::span<const double> draws);

 private:
  void attend(size_t layer, size_t window, size_t kvHead, Matrix scratch) const;

  Processor& processor_;
  const Decoder& decoder_;
  size_t length_;
  size_t position_ = 0;
  Arena arena_;
  ForwardPass pass_;
  LayerActivations activations_;
  Matrix residual_;
  Matrix logits_;
  // Each is [layers][windows][kvHeads][length x headDim]. The keys are transposed in panels of kPanel
  // positions, so that a head reads its keys, like its values, from consecutive addresses.
  float* keys_;
  float* values_;
  std::vector<Matrix> weights_;  // for each thread, [heads / kvHeads x length]
};

}  // namespace tritium
