// The grids of llama.cpp's block types:
//   weight = scale[block] * multiplier[group] * levels[code] - offset[block] * offsetMultiplier[group]
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/numbers.h"

namespace tritium {

// A remainder counts in this fraction of a code.
constexpr float kRemainderUnit = 1.0f / 256;
constexpr int kMaxRemainder = 127;

struct BlockGrid {
  std::vector<int8_t> levels;  // strictly ascending
  size_t blockSize;            // a multiple of groupSize; a row's last block may be short
  size_t groupSize;            // 16, 32 or 64
  int minMultiplier;
  int maxMultiplier;
  int maxOffsetMultiplier;  // 0 without offsets

  bool hasOffsets() const { return maxOffsetMultiplier > 0; }
  size_t blocks(size_t cols) const { return ceilDiv(cols, blockSize); }
  size_t groups(size_t cols) const { return ceilDiv(cols, groupSize); }
  size_t groupsPerBlock() const { return blockSize / groupSize; }
  float lastCode() const { return static_cast<float>(levels.size() - 1); }
  float meanGap() const { return static_cast<float>(levels.back() - levels.front()) / lastCode(); }
  // Returns each level's code, indexed by the level's byte.
  std::array<uint8_t, 256> codeOfLevel() const {
    std::array<uint8_t, 256> codes{};
    for (size_t code = 0; code < levels.size(); ++code)
      codes[static_cast<uint8_t>(levels[code])] = static_cast<uint8_t>(code);
    return codes;
  }
};

}  // namespace tritium
