#pragma once

#include <vector>

#include "model/forward.h"

namespace tritium {

// The activations saved for the backward pass, with optional gradient checkpointing. Layers are grouped into
// segments of about sqrt(layers) that share one set of buffers, and only each segment's input is kept.
// Without recomputation there is a single segment.
class Tape {
 public:
  Tape(Arena& arena, const Architecture& architecture, size_t tokens, bool recompute)
      : layers_(architecture.layers), segment_(recompute ? ceilSqrt(layers_) : layers_) {
    for (size_t slot = 0; slot < segment_; ++slot) slots_.emplace_back(arena, architecture, tokens);
    for (size_t layer = 0; layer <= layers_; ++layer) {
      const bool ownsMemory = layer < segment_ || layer % segment_ == 0 || layer == layers_;
      residuals_.push_back(ownsMemory ? arena.matrix(tokens, architecture.hidden)
                                      : residuals_[layer - segment_]);
    }
  }

  const LayerActivations& activations(size_t layer) const { return slots_[layer % segment_]; }
  // Returns a layer's input[tokens x hidden]. residual(layers) is the last layer's output.
  Matrix residual(size_t layer) const { return residuals_[layer]; }

  // Whether this layer ends a segment whose activations later segments have overwritten.
  bool needsRecompute(size_t layer) const { return layer + 1 < layers_ && (layer + 1) % segment_ == 0; }
  size_t segmentStart(size_t layer) const { return layer - layer % segment_; }

 private:
  static size_t ceilSqrt(size_t value) {
    size_t root = 1;
    while (root * root < value) ++root;
    return root;
  }

  size_t layers_;
  size_t segment_;
  std::vector<LayerActivations> slots_;
  std::vector<Matrix> residuals_;
};

}  // namespace tritium
