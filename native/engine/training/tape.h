#pragma once

#include <vector>

#include "model/forward.h"

namespace tritium {

// What a forward pass leaves for the backward pass. Layers come in segments that share one set of
// activations, and only the stream that enters a segment outlives it. One segment keeps everything.
class Tape {
 public:
  Tape(Arena& arena, const Architecture& architecture, size_t tokens, bool recompute)
      : layers_(architecture.layers), segment_(recompute ? ceilingRoot(layers_) : layers_) {
    for (size_t slot = 0; slot < segment_; ++slot) slots_.emplace_back(arena, architecture, tokens);
    for (size_t layer = 0; layer <= layers_; ++layer) {
      const bool ownsMemory = layer < segment_ || layer % segment_ == 0 || layer == layers_;
      streams_.push_back(ownsMemory ? arena.matrix(tokens, architecture.hidden) : streams_[layer - segment_]);
    }
  }

  const LayerActivations& activations(size_t layer) const { return slots_[layer % segment_]; }
  // The input of a layer, or for the number of layers the last one's output.
  Matrix stream(size_t layer) const { return streams_[layer]; }

  // Going backwards, whether this layer ends a segment that later ones have overwritten.
  bool needsReplay(size_t layer) const { return layer + 1 < layers_ && (layer + 1) % segment_ == 0; }
  size_t segmentStart(size_t layer) const { return layer - layer % segment_; }

 private:
  static size_t ceilingRoot(size_t value) {
    size_t root = 1;
    while (root * root < value) ++root;
    return root;
  }

  size_t layers_;
  size_t segment_;
  std::vector<LayerActivations> slots_;
  std::vector<Matrix> streams_;
};

}  // namespace tritium
