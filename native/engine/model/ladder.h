// A ladder row's planes have the scales s, 3s, 9s and 27s, so each weight is s times a whole level.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "support/numbers.h"

namespace tritium {

constexpr size_t kMaxLadderPlanes = 4;

// (3^planes - 1) / 2
constexpr float topLevel(size_t planes) { return planes == 0 ? 0 : 3 * topLevel(planes - 1) + 1; }

// Ties go to even.
inline int levelOf(float master, float top) {
  return static_cast<int>(std::nearbyint(std::clamp(master, -top, top)));
}

constexpr size_t kTritsPerByte = 5;

// A `ladder` tensor holds this for a row's trits, besides a byte for its planes and two for its scale.
constexpr size_t ladderTritBytes(size_t planes, size_t cols) {
  return divideUp(planes * cols, kTritsPerByte);
}

}  // namespace tritium
