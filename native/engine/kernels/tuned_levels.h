// The weights of a ladder: expanded from levels, and rounded to levels again.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

using Integers = int32_t __attribute__((vector_size(sizeof(Words))));

// Adding this rounds to a whole number, ties to even, and leaves that number in the lowest byte.
constexpr float kLevelRounder = 0x1.8p23f;

// A NaN stays.
inline Floats clamped(Floats values, float bound) {
  values = values > bound ? splat(bound) : values;
  return values < -bound ? splat(-bound) : values;
}

inline void expandLevels(float* panel, const PackedLevels& shared, size_t firstRow, size_t col,
                         size_t count) {
  const PackedLevels levels = shared;
  for (size_t first = 0; first < count; first += kLevelRows) {
    // Several rows are gathered before any is widened, or each load would wait for its four stores.
    const size_t rows = count - first < kLevelRows ? count - first : kLevelRows;
    uint32_t words[kLevelRows][kPanel / kLevelGroup];
    for (size_t row = 0; row < rows; ++row) {
      const uint32_t* source = &levels.word(firstRow + first + row, col / kLevelGroup);
      for (size_t group = 0; group < kPanel / kLevelGroup; ++group)
        words[row][group] = source[group * kLevelRows];
    }
    for (size_t row = 0; row < rows; ++row, panel += kPanel) {
      const float scale = levels.scales[firstRow + first + row];
      const auto* bytes = reinterpret_cast<const int8_t*>(words[row]);
#pragma GCC unroll 12
      for (size_t offset = 0; offset < kPanel; offset += kWidth) {
        Whole{}.store(panel + offset, scale * widenBytes(bytes + offset));
      }
    }
  }
}

inline void expandLevelsTransposed(float* panel, const PackedLevels& shared, size_t row, size_t col,
                                   size_t count) {
  const PackedLevels levels = shared;
  for (size_t offset = 0; offset < kPanel; offset += kWidth) {
    const Floats scales = Whole{}.load(levels.scales + row + offset);
    for (size_t first = 0; first < count; first += kLevelGroup) {
      Words words;
      __builtin_memcpy(&words, &levels.word(row + offset, (col + first) / kLevelGroup), sizeof words);
#pragma GCC unroll 4
      for (size_t byte = 0; byte < kLevelGroup; ++byte) {
        if (first + byte == count) break;
        const Integers level = Integers(words << (24 - 8 * byte)) >> 24;
        Whole{}.store(panel + (first + byte) * kPanel + offset,
                      scales * __builtin_convertvector(level, Floats));
      }
    }
  }
}

inline void roundLevels(const PackedLevels& levels, size_t row, float* masters, size_t count, float top) {
  uint32_t* const target = &levels.word(row, 0);
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const Floats master = clamped(access.load(masters + index), top + 0.5f);
    access.store(masters + index, master);
    uint32_t words[kWidth / kLevelGroup];
    narrowToBytes(words, Words(clamped(master, top) + kLevelRounder));
#pragma GCC unroll 4
    for (size_t group = 0; group < kWidth / kLevelGroup; ++group) {
      target[(index / kLevelGroup + group) * kLevelRows] = words[group];
    }
  });
}

inline float levelGradient(float* gradient, const float* masters, size_t count, float top, float scale) {
  Subtotals sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    const Floats level = (clamped(access.load(masters + index), top) + kLevelRounder) - kLevelRounder;
    const Floats ofWeight = access.load(gradient + index);
    sums.parts[part] += ofWeight * level;
    access.store(gradient + index, ofWeight * scale);
  });
  return sums.total();
}

}  // namespace
}  // namespace tritium
