// Vectorised kernels for ternary weights: dequantisation, absmean quantisation and the AdamW update.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

static_assert(kTritGroup == kLanes, "requantise fills one word from each round of lanes");

// Returns total + scale * trit, where `plusBit` selects each lane's trit from its word.
inline FloatVec addPlane(FloatVec total, FloatVec scale, UintVec word, UintVec plusBit) {
#if defined(TRITIUM_AVX512)
  const __mmask16 plus = _mm512_test_epi32_mask(__m512i(word), __m512i(plusBit));
  const __mmask16 minus = _mm512_test_epi32_mask(__m512i(word), __m512i(plusBit << kTritGroup));
  total = _mm512_mask_add_ps(total, plus, total, scale);
  return _mm512_mask_sub_ps(total, minus, total, scale);
#else
  const UintVec minusBit = plusBit << kTritGroup;
  const UintVec plus = UintVec((word & plusBit) == plusBit);
  const UintVec minus = UintVec((word & minusBit) == minusBit);
  return (total + FloatVec(UintVec(scale) & plus)) - FloatVec(UintVec(scale) & minus);
#endif
}

// panel[count x kPanel] = the sum over planes of scale * trit, starting at (firstRow, col).
template <size_t Planes>
void dequantisePlanes(float* panel, const PackedTrits trits, size_t firstRow, size_t col, size_t count) {
  const UintVec laneBits = (UintVec{} + 1) << laneIndices();
  for (size_t row = firstRow; row < firstRow + count; ++row, panel += kPanel) {
    const uint32_t* words = &trits.word(0, row, col / kTritGroup);
#pragma GCC unroll 12
    for (size_t offset = 0; offset < kPanel; offset += kWidth) {
      FloatVec total{};
#pragma GCC unroll 3
      for (size_t plane = 0; plane < Planes; ++plane) {
        const uint32_t word = words[(offset / kTritGroup * Planes + plane) * kTritGroup];
        total = addPlane(total, splat(trits.scale(plane, row)), UintVec{} + word,
                         laneBits << (offset % kTritGroup));
      }
      FullAccess{}.store(panel + offset, total);
    }
  }
}

// panel[count x kPanel] = the transpose of kPanel rows and `count` columns, starting at (row, col).
template <size_t Planes>
void dequantisePlanesTransposed(float* panel, const PackedTrits trits, size_t row, size_t col, size_t count) {
  for (size_t offset = 0; offset < kPanel; offset += kWidth) {
    FloatVec scales[Planes];
    for (size_t plane = 0; plane < Planes; ++plane) {
      scales[plane] = FullAccess{}.load(&trits.scale(plane, row + offset));
    }
    for (size_t first = 0; first < count; first += kTritGroup) {
      UintVec words[Planes];
      for (size_t plane = 0; plane < Planes; ++plane) {
        const uint32_t* source = &trits.word(plane, row + offset, (col + first) / kTritGroup);
        __builtin_memcpy(&words[plane], source, sizeof(UintVec));
      }
      const size_t end = first + kTritGroup < count ? first + kTritGroup : count;
      UintVec plusBit = UintVec{} + 1;
      for (size_t k = first; k < end; ++k, plusBit += plusBit) {
        FloatVec total{};
#pragma GCC unroll 3
        for (size_t plane = 0; plane < Planes; ++plane) {
          total = addPlane(total, scales[plane], words[plane], plusBit);
        }
        FullAccess{}.store(panel + k * kPanel + offset, total);
      }
    }
  }
}

inline void dequantise(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
  constexpr decltype(&dequantisePlanes<1>) kByPlanes[] = {dequantisePlanes<1>, dequantisePlanes<2>,
                                                          dequantisePlanes<3>};
  kByPlanes[trits.planes - 1](panel, trits, row, col, count);
}

inline void dequantiseTransposed(float* panel, const PackedTrits& trits, size_t row, size_t col,
                                 size_t count) {
  constexpr decltype(&dequantisePlanes<1>) kByPlanes[] = {
      dequantisePlanesTransposed<1>, dequantisePlanesTransposed<2>, dequantisePlanesTransposed<3>};
  kByPlanes[trits.planes - 1](panel, trits, row, col, count);
}

// Returns the smallest x for which x / scale rounds to 0.5 or more, so that no weight needs a division.
inline float tritThreshold(float scale) {
  if (scale == 0) return __builtin_inff();
  const float half = scale / 2;
  return half + half < scale ? scale - half : half;  // Halving a subnormal may round down.
}

// Writes one plane's trits for source[count]. Unless the plane is the last, it also writes residual[count]
// and returns the sum of its magnitudes.
template <bool Last>
float fitPlane(uint32_t* words, size_t wordStride, float* residual, const float* source, size_t count,
               float scale) {
  const FloatVec above = splat(tritThreshold(scale));
  const FloatVec below = -above;
  PartialSums magnitudes;
  uint32_t word = 0;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    const FloatVec value = access.load(source + index);
    const uint32_t bits = bitsWhereAtLeast(value, above) | bitsWhereAtLeast(below, value) << kTritGroup;
    word = part == 0 ? bits : word | bits << (part * kWidth);
    words[index / kTritGroup * wordStride] = word;
    if constexpr (!Last) {
      const FloatVec signedScale = FloatVec(UintVec(splat(scale)) | (UintVec(value) & 0x80000000u));
      const FloatVec rest = magnitude(value) >= above ? value - signedScale : value;
      access.store(residual + index, rest);
      magnitudes.parts[part] += magnitude(rest);
    }
  });
  return magnitudes.total();
}

// Fits one row's scales and trits to masters[count]. residual[count] is scratch.
inline void requantise(const PackedTrits& trits, size_t row, const float* masters, float* residual,
                       size_t count) {
  PartialSums magnitudes;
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

// One AdamW step on `count` elements of the state, given gradient[count].
inline void adamw(const AdamState& sharedState, const float* gradient, size_t count,
                  const AdamStep& sharedStep) {
  // Local copies, so that the compiler knows the stores below cannot alias them.
  const AdamState state = sharedState;
  const AdamStep step = sharedStep;
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const FloatVec g = access.load(gradient + index);
    const FloatVec m = step.beta1 * access.load(state.m + index) + (1 - step.beta1) * g;
    const FloatVec v = step.beta2 * access.load(state.v + index) + ((1 - step.beta2) * g) * g;
    const FloatVec direction = (m / step.correction1) / (squareRoot(v / step.correction2) + step.eps);
    access.store(state.m + index, m);
    access.store(state.v + index, v);
    access.store(state.masters + index,
                 access.load(state.masters + index) * step.decayFactor - step.lr * direction);
  });
}

}  // namespace
}  // namespace tritium
