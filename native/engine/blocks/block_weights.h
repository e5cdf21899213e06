#pragma once

#include "blocks/block_file.h"
#include "kernels/processor.h"
#include "model/level_weights.h"
#include "model/source.h"

namespace tritium {

// A matrix on a block grid, in memory: an int8 level per weight, and an f32 step and offset per group.
class BlockWeights final : public LevelWeights {
 public:
  BlockWeights(Arena& arena, size_t rowCount, size_t colCount, BlockGrid blockGrid);

  // Reads a `blocks` tensor. Also sets masters[rows x cols] to code + remainder, unless that is null.
  void load(Processor& processor, const ModelSource& source, size_t index, float* masters);
  // Writes a `blocks` tensor without remainders.
  void write(ThreadPool& pool, const FilePosition& target, const MatrixShape& shape) const;

  // Clamps masters[cols] to half a code beyond the grid in place, and stores their nearest codes' levels.
  void setCodes(const Kernels& kernels, size_t row, float* masters);
  // Recomputes a row's steps and offsets. Call it after a change to `scales` or `offsets`.
  void refreshGroups(size_t row);
  // Copies one row's levels to target[cols].
  void copyLevels(int8_t* target, size_t row) const;

  // Both are [blocks], as f16. Only a grid with offsets has the second.
  uint16_t* scales(size_t row) const { return scales_ + row * blocks; }
  uint16_t* offsets(size_t row) const { return offsets_ + row * blocks; }
  // Both are [groups]. Only a grid with offsets has the second.
  const int8_t* multipliers(size_t row) const { return multipliers_ + row * groups; }
  const uint8_t* offsetMultipliers(size_t row) const { return offsetMultipliers_ + row * groups; }
  // Returns scale * multiplier.
  float step(size_t row, size_t group) const {
    return levels_.scales[levels_.scaleIndex(row, group * grid.groupSize)];
  }

  const BlockGrid grid;
  // Per row.
  const size_t blocks;
  const size_t groups;

 private:
  // Stores the levels of codes[count], from column `col` on.
  void storeLevels(size_t row, size_t col, const uint8_t* codes, size_t count);

  uint16_t* scales_;
  uint16_t* offsets_ = nullptr;
  int8_t* multipliers_;
  uint8_t* offsetMultipliers_ = nullptr;
};

}  // namespace tritium
