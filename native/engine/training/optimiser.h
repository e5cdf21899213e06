#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "training/adam.h"
#include "training/parameters.h"

namespace tritium {

// Updates matrices tile by tile. A tile's gradient is computed, applied and requantised while it is in
// cache, so no matrix ever has a whole gradient and a step passes over the state only once.
class Optimiser {
 public:
  // A matrix, by canonical index, and the gradient[tokens x rows] of its product with the input.
  struct Output {
    size_t matrix;
    Matrix gradient;
  };

  // The gradient[tokens x hidden] of the embedding rows that the tokens looked up.
  struct Lookup {
    std::span<const uint32_t> tokens;
    Matrix gradient;
  };

  Optimiser(Arena& arena, Processor& processor, const Parameters& parameters, const AdamSettings& settings,
            size_t tokens);

  void beginStep(uint64_t step, float lr);

  // Updates matrices that share an input[tokens x cols]. A tied head also brings the lookup's gradient.
  void update(std::initializer_list<Output> outputs, Matrix input, const Lookup& lookup = {});
  // Updates an embedding that is not also the head.
  void updateEmbedding(const Lookup& lookup);

 private:
  struct Scratch {
    Matrix tile;             // [kTileRows x widest input]
    Matrix outputGradients;  // [tokens x kTileRows]
  };

  Matrix inputPanel(size_t col, Matrix input) const;
  void packInput(Matrix input) const;
  void computeTile(Matrix tile, Matrix packedGradients, Matrix outputGradients, Matrix input) const;
  void applyTile(size_t matrix, size_t firstRow, Matrix tile, const Lookup& lookup) const;

  Processor& processor_;
  const Parameters& parameters_;
  AdamSettings settings_;
  uint64_t stepNumber_ = 0;
  AdamStep step_{};
  float* inputPanels_;            // [panels][tokens][kPanel]
  std::vector<Scratch> scratch_;  // one a thread
};

}  // namespace tritium
