// Vectorised kernels for training on block grids, and for widening 16-bit weights.
#pragma once

#include "kernels/tuned_ladder.h"

namespace tritium {
namespace {

inline void widenHalves(float* values, const uint16_t* halves, size_t count, HalfFormat format) {
  for (size_t index = 0; index < count; index += kWidth) {
    const UintVec bits = widenWords(halves + index);
    if (format == HalfFormat::kBf16) {
      FullAccess{}.store(values + index, FloatVec(bits << 16));
      continue;
    }
    const IntVec size = IntVec(bits & 0x7fffu);
    const UintVec subnormal = UintVec(__builtin_convertvector(size, FloatVec) * 0x1p-24f);
    const UintVec normal = (UintVec(size) << 13) + 0x38000000u;
    FullAccess{}.store(values + index,
                       FloatVec((bits & 0x8000u) << 16 | (size < 0x400 ? subnormal : normal)));
  }
}

inline void roundToCodes(uint8_t* codes, float* masters, size_t count, float lastCode) {
  for (size_t index = 0; index < count; index += kWidth) {
    FloatVec master = FullAccess{}.load(masters + index);
    master = master > lastCode + 0.5f ? splat(lastCode + 0.5f) : master;
    master = master < -0.5f ? splat(-0.5f) : master;
    FullAccess{}.store(masters + index, master);
    master = master > 0 ? master : FloatVec{};
    narrowToBytes(codes + index, UintVec((master < lastCode ? master : splat(lastCode)) + kLevelRounder));
  }
}

inline void groupSums(float* dots, float* sums, const float* gradient, const int8_t* levels, size_t groups,
                      size_t groupSize) {
  for (size_t group = 0; group < groups; ++group) {
    PartialSums dot;
    PartialSums sum;
    for (size_t first = 0; first < groupSize; first += kLanes) {
#pragma GCC unroll 4
      for (size_t part = 0; part < kParts; ++part, gradient += kWidth, levels += kWidth) {
        const FloatVec values = FullAccess{}.load(gradient);
        dot.parts[part] += values * widenBytes(levels);
        sum.parts[part] += values;
      }
    }
    dots[group] = dot.total();
    if (sums != nullptr) sums[group] = sum.total();
  }
}

}  // namespace
}  // namespace tritium
