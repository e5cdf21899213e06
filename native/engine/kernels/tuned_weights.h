// The life of a trained weight: expanded from trits, updated, and packed into trits again.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

static_assert(kTritGroup == kLanes, "requantise fills one word from each round of lanes");

// total + scale * trit, where `plusBit` picks each lane's trit from its word.
inline Floats addPlane(Floats total, Floats scale, Words word, Words plusBit) {
#if defined(TRITIUM_AVX512)
  const __mmask16 plus = _mm512_test_epi32_mask(__m512i(word), __m512i(plusBit));
  const __mmask16 minus = _mm512_test_epi32_mask(__m512i(word), __m512i(plusBit << kTritGroup));
  total = _mm512_mask_add_ps(total, plus, total, scale);
  return _mm512_mask_sub_ps(total, minus, total, scale);
#else
  const Words minusBit = plusBit << kTritGroup;
  const Words plus = Words((word & plusBit) == plusBit);
  const Words minus = Words((word & minusBit) == minusBit);
  return (total + Floats(Words(scale) & plus)) - Floats(Words(scale) & minus);
#endif
}

template <size_t Planes>
void expandPlanes(float* panel, const PackedTrits trits, size_t firstRow, size_t col, size_t count) {
  const Words laneBits = (Words{} + 1) << laneNumbers();
  for (size_t row = firstRow; row < firstRow + count; ++row, panel += kPanel) {
    const uint32_t* words = &trits.word(0, row, col / kTritGroup);
#pragma GCC unroll 12
    for (size_t offset = 0; offset < kPanel; offset += kWidth) {
      Floats total{};
#pragma GCC unroll 3
      for (size_t plane = 0; plane < Planes; ++plane) {
        const uint32_t word = words[(offset / kTritGroup * Planes + plane) * kTritGroup];
        total = addPlane(total, splat(trits.scale(plane, row)), Words{} + word,
                         laneBits << (offset % kTritGroup));
      }
      Whole{}.store(panel + offset, total);
    }
  }
}

template <size_t Planes>
void expandPlanesTransposed(float* panel, const PackedTrits trits, size_t row, size_t col, size_t count) {
  for (size_t offset = 0; offset < kPanel; offset += kWidth) {
    Floats scales[Planes];
    for (size_t plane = 0; plane < Planes; ++plane) {
      scales[plane] = Whole{}.load(&trits.scale(plane, row + offset));
    }
    for (size_t first = 0; first < count; first += kTritGroup) {
      Words words[Planes];
      for (size_t plane = 0; plane < Planes; ++plane) {
        const uint32_t* source = &trits.word(plane, row + offset, (col + first) / kTritGroup);
        __builtin_memcpy(&words[plane], source, sizeof(Words));
      }
      const size_t end = first + kTritGroup < count ? first + kTritGroup : count;
      Words plusBit = Words{} + 1;
      for (size_t k = first; k < end; ++k, plusBit += plusBit) {
        Floats total{};
#pragma GCC unroll 3
        for (size_t plane = 0; plane < Planes; ++plane) {
          total = addPlane(total, scales[plane], words[plane], plusBit);
        }
        Whole{}.store(panel + k * kPanel + offset, total);
      }
    }
  }
}

inline void expand(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
  constexpr decltype(&expandPlanes<1>) kByPlanes[] = {expandPlanes<1>, expandPlanes<2>, expandPlanes<3>};
  kByPlanes[trits.planes - 1](panel, trits, row, col, count);
}

inline void expandTransposed(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
  constexpr decltype(&expandPlanes<1>) kByPlanes[] = {expandPlanesTransposed<1>, expandPlanesTransposed<2>,
                                                      expandPlanesTransposed<3>};
  kByPlanes[trits.planes - 1](panel, trits, row, col, count);
}

// The least magnitude whose rounded quotient by `scale` is a half or more, which spares the division.
inline float tritThreshold(float scale) {
  if (scale == 0) return __builtin_inff();
  const float half = scale / 2;
  return half + half < scale ? scale - half : half;  // Halving a subnormal may round down.
}

// Writes one plane's trits for source[count]. Unless the plane is the last, it also writes what is left
// to fit, and returns the sum of its magnitudes.
template <bool Last>
float fitPlane(uint32_t* words, size_t wordStride, float* residual, const float* source, size_t count,
               float scale) {
  const Floats above = splat(tritThreshold(scale));
  const Floats below = -above;
  Subtotals magnitudes;
  uint32_t word = 0;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    const Floats value = access.load(source + index);
    const uint32_t bits = bitsWhereAtLeast(value, above) | bitsWhereAtLeast(below, value) << kTritGroup;
    word = part == 0 ? bits : word | bits << (part * kWidth);
    words[index / kTritGroup * wordStride] = word;
    if constexpr (!Last) {
      const Floats signedScale = Floats(Words(splat(scale)) | (Words(value) & 0x80000000u));
      const Floats rest = magnitude(value) >= above ? value - signedScale : value;
      access.store(residual + index, rest);
      magnitudes.parts[part] += magnitude(rest);
    }
  });
  return magnitudes.total();
}

inline void requantise(const PackedTrits& trits, size_t row, const float* masters, float* residual,
                       size_t count) {
  Subtotals magnitudes;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    magnitudes.parts[part] += magnitude(access.load(masters + index));
  });
  float total = magnitudes.total();
  for (size_t plane = 0; plane < trits.planes; ++plane) {
    const float scale = trits.scale(plane, row) = total / static_cast<float>(count);
    const auto fit = plane + 1 == trits.planes ? fitPlane<true> : fitPlane<false>;
    total = fit(&trits.word(plane, row, 0), trits.planes * kTritGroup, residual,
                plane == 0 ? masters : residual, count, scale);
  }
}

inline void adamw(const AdamState& sharedState, const float* gradient, size_t count,
                  const AdamStep& sharedStep) {
  // Copies, which the stores below cannot alias.
  const AdamState state = sharedState;
  const AdamStep step = sharedStep;
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const Floats g = access.load(gradient + index);
    const Floats m = step.beta1 * access.load(state.m + index) + (1 - step.beta1) * g;
    const Floats v = step.beta2 * access.load(state.v + index) + ((1 - step.beta2) * g) * g;
    const Floats direction = (m / step.correction1) / (squareRoot(v / step.correction2) + step.eps);
    access.store(state.m + index, m);
    access.store(state.v + index, v);
    access.store(state.masters + index, access.load(state.masters + index) * step.keep - step.lr * direction);
  });
}

}  // namespace
}  // namespace tritium
