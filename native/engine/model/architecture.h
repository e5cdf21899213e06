#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

namespace tritium {

// A layer's matrices, in canonical order.
enum Projection : size_t { kQuery, kKey, kValue, kOutput, kGate, kUp, kDown, kProjections };

struct MatrixShape {
  std::string name;
  size_t rows;  // outputs
  size_t cols;  // inputs
};

// A decoder's dimensions. Shapes in this engine's comments use these names, and `tokens` for a pass's rows.
struct Architecture {
  size_t layers;
  size_t hidden;
  size_t intermediate;
  size_t vocab;
  size_t heads;
  size_t kvHeads;
  size_t headDim;
  float rmsEpsilon;
  std::vector<double> ropeFrequencies;
  bool tiedHead;
  bool qkvBias;
  bool qkNorm;
  // By layer: how many positions a query sees, its own included, or 0 for all of them.
  std::vector<size_t> slidingWindows;
  // By layer: whether RoPE rotates its queries and keys.
  std::vector<bool> usesRope;

  size_t queryWidth() const { return heads * headDim; }
  size_t keyWidth() const { return kvHeads * headDim; }
  size_t widestInput() const { return std::max({hidden, intermediate, queryWidth()}); }

  // Canonical order: the embedding, each layer's projections, and the head unless it is tied.
  static constexpr size_t kEmbedding = 0;
  static size_t matrixIndex(size_t layer, Projection projection) {
    return 1 + layer * kProjections + projection;
  }
  size_t headIndex() const { return tiedHead ? kEmbedding : 1 + layers * kProjections; }
  size_t matrixCount() const { return layers * kProjections + (tiedHead ? 1 : 2); }
  // The total number of rows in all matrices.
  size_t matrixRows() const;
  // The number of RMSNorms on the residual stream. They are numbered two per layer, then the final one.
  size_t residualNormCount() const { return 2 * layers + 1; }

  // Returns which of a layer's matrices this is, or kProjections for the embedding and the head.
  Projection projectionAt(size_t index) const;
  MatrixShape matrixShape(size_t index) const;
};

std::string layerTensorName(size_t layer, const std::string& suffix);

}  // namespace tritium
