// Vectorised kernels for weights that are levels: their dequantisation, and the ladder's rounding and
// backward pass.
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

// panel[count x kPanel] = scale * level - offset, starting at (firstRow, col).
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
      const auto* bytes = reinterpret_cast<const int8_t*>(words[row]);
#pragma GCC unroll 3
      for (size_t start = 0; start < kPanel; start += kLanes) {
        const size_t index = levels.scaleIndex(firstRow + first + row, col + start);
        const float scale = levels.scales[index];
        const float offset = levels.offsets ? levels.offsets[index] : 0;
#pragma GCC unroll 4
        for (size_t at = start; at < start + kLanes; at += kWidth) {
          FullAccess{}.store(panel + at, scale * widenBytes(bytes + at) - offset);
        }
      }
    }
  }
}

template <bool HasOffsets>
void dequantiseLevelColumns(float* panel, const PackedLevels levels, size_t row, size_t col, size_t count) {
  for (size_t lane = 0; lane < kPanel; lane += kWidth) {
    for (size_t first = 0; first < count; first += kLevelGroup) {
      const size_t index = levels.scaleIndex(row + lane, col + first);
      const FloatVec scales = FullAccess{}.load(levels.scales + index);
      const FloatVec offsets = HasOffsets ? FullAccess{}.load(levels.offsets + index) : FloatVec{};
      UintVec words;
      __builtin_memcpy(&words, &levels.word(row + lane, (col + first) / kLevelGroup), sizeof words);
#pragma GCC unroll 4
      for (size_t byte = 0; byte < kLevelGroup; ++byte) {
        if (first + byte == count) break;
        const IntVec level = IntVec(words << (24 - 8 * byte)) >> 24;
        FullAccess{}.store(panel + (first + byte) * kPanel + lane,
                           scales * __builtin_convertvector(level, FloatVec) - offsets);
      }
    }
  }
}

// panel[count x kPanel] = the transpose of kPanel rows and `count` columns, starting at (row, col).
inline void dequantiseLevelsTransposed(float* panel, const PackedLevels& levels, size_t row, size_t col,
                                       size_t count) {
  if (levels.offsets) return dequantiseLevelColumns<true>(panel, levels, row, col, count);
  dequantiseLevelColumns<false>(panel, levels, row, col, count);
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
