#pragma once

#include "model/weights.h"
#include "support/numbers.h"

namespace tritium {

// An int8 level per weight, dequantised panel by panel during a matmul. A subclass allocates the scales and
// any offsets, for whole panels.
class LevelWeights : public Weights {
 public:
  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                               size_t count) const override {
    kernels.dequantiseLevelsTransposed(scratch, levels_, row, col, count);
    return scratch;
  }
  void dequantise(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override {
    kernels.dequantiseLevels(panel, levels_, row, col, count);
  }

 protected:
  LevelWeights(Arena& arena, size_t rowCount, size_t colCount) : Weights(rowCount, colCount) {
    // Both dimensions are zero-padded to whole panels, so that the kernels have no edge cases.
    levels_.groups = roundUp(cols, kPanel) / kLevelGroup;
    levels_.words = arena.allocate<uint32_t>(roundUp(rows, kPanel) * levels_.groups);
  }

  PackedLevels levels_;
};

}  // namespace tritium
