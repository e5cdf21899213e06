// Ladder quantisation: a row's planes have the scales s, 3s, 9s and 27s, so each weight is s times an
// integer, its level.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "support/numbers.h"

namespace tritium {

constexpr size_t kMaxLadderPlanes = 4;

// Returns the highest level, (3^planes - 1) / 2.
constexpr float topLevel(size_t planes) { return planes == 0 ? 0 : 3 * topLevel(planes - 1) + 1; }

// Rounds to the nearest level within +-top, ties to even.
inline int roundToLevel(float master, float top) {
  return static_cast<int>(std::nearbyint(std::clamp(master, -top, top)));
}

constexpr size_t kTritsPerByte = 5;

// Returns the size of one row's packed trits in a `ladder` tensor, without its plane count and scale.
constexpr size_t ladderTritBytes(size_t planes, size_t cols) { return ceilDiv(planes * cols, kTritsPerByte); }

}  // namespace tritium
