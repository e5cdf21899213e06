// Vectorised kernels for ladder weights (scale * level): dequantisation, rounding and the backward pass.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

using IntVec = int32_t __attribute__((vector_size(sizeof(UintVec))));

// Adding this rounds to the nearest integer, ties to even, and leaves that integer in the lowest byte.
constexpr float kLevelRounder = 0x1.8p23f;

// Clamps to +-bound. NaN is preserved.
inline FloatVec clamped(FloatVec values, float bound) {
  values = values > bound ? splat(bound) : values;
  return values < -bound ? splat(-bound) : values;
}

// panel[count x kPanel] = scale * level, starting at (firstRow, col).
inline void dequantiseLevels(float* panel, const PackedLevels& shared, size_t firstRow, size_t col,
                             size_t count) {
  const PackedLevels levels = shared;
  for (size_t first = 0; first < count; first += kLevelRows) {
    // Gather several rows before converting any, or each load would stall on its four stores.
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
        FullAccess{}.store(panel + offset, scale * widenBytes(bytes + offset));
      }
    }
  }
}

// panel[count x kPanel] = the transpose of kPanel rows and `count` columns, starting at (row, col).
inline void dequantiseLevelsTransposed(float* panel, const PackedLevels& shared, size_t row, size_t col,
                                       size_t count) {
  const PackedLevels levels = shared;
  for (size_t offset = 0; offset < kPanel; offset += kWidth) {
    const FloatVec scales = FullAccess{}.load(levels.scales + row + offset);
    for (size_t first = 0; first < count; first += kLevelGroup) {
      UintVec words;
      __builtin_memcpy(&words, &levels.word(row + offset, (col + first) / kLevelGroup), sizeof words);
#pragma GCC unroll 4
      for (size_t byte = 0; byte < kLevelGroup; ++byte) {
        if (first + byte == count) break;
        const IntVec level = IntVec(words << (24 - 8 * byte)) >> 24;
        FullAccess{}.store(panel + (first + byte) * kPanel + offset,
                           scales * __builtin_convertvector(level, FloatVec));
      }
    }
  }
}

// Clamps masters[count] in place, and stores their nearest levels in `row`.
inline void quantiseLevels(const PackedLevels& levels, size_t row, float* masters, size_t count, float top) {
  uint32_t* const target = &levels.word(row, 0);
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const FloatVec master = clamped(access.load(masters + index), top + 0.5f);
    access.store(masters + index, master);
    uint32_t words[kWidth / kLevelGroup];
    narrowToBytes(words, UintVec(clamped(master, top) + kLevelRounder));
#pragma GCC unroll 4
    for (size_t group = 0; group < kWidth / kLevelGroup; ++group) {
      target[(index / kLevelGroup + group) * kLevelRows] = words[group];
    }
  });
}

// Multiplies gradient[count] by the scale, and returns the dot product of the original with the levels.
inline float levelsBackward(float* gradient, const float* masters, size_t count, float top, float scale) {
  PartialSums sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    const FloatVec level = (clamped(access.load(masters + index), top) + kLevelRounder) - kLevelRounder;
    const FloatVec weightGradient = access.load(gradient + index);
    sums.parts[part] += weightGradient * level;
    access.store(gradient + index, weightGradient * scale);
  });
  return sums.total();
}

}  // namespace
}  // namespace tritium
