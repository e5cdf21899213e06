#pragma once

#include "kernels/processor.h"
#include "model/ladder.h"
#include "model/level_weights.h"
#include "model/source.h"

namespace tritium {

// A ladder matrix in memory: an int8 level per weight, and a plane count and a scale per row.
class LadderWeights final : public LevelWeights {
 public:
  LadderWeights(Arena& arena, size_t rowCount, size_t colCount);

  // Reads either ladder encoding. Also copies the file's masters to masters[rows x cols], unless that is
  // null.
  void load(Processor& processor, const ModelSource& source, size_t index, float* masters);

  // Clamps masters[cols] to the row's range in place, and stores their nearest levels.
  void setLevels(const Kernels& kernels, size_t row, float* masters) {
    kernels.quantiseLevels(levels_, row, masters, cols, top(row));
  }
  float* scales() const { return levels_.scales; }
  std::span<const uint8_t> planes() const { return {planes_, rows}; }
  float top(size_t row) const { return topLevel(planes_[row]); }

 private:
  uint8_t* planes_;
};

}  // namespace tritium
