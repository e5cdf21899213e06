// All that differs between instruction sets. The tuned kernels are written once against this, and
// compiled once for each set. Their names are internal, so that the linker cannot mix the copies.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/kernels.h"

#if defined(TRITIUM_AVX512) || defined(TRITIUM_AVX2)
#include <immintrin.h>
#endif

namespace tritium {
namespace {

// A product keeps kBlockRows x kBlockVectors sums in registers.
constexpr size_t kBlockVectors = 3;
#if defined(TRITIUM_AVX512)
constexpr size_t kWidth = 16;
constexpr size_t kBlockRows = 8;
#elif defined(TRITIUM_AVX2)
constexpr size_t kWidth = 8;
constexpr size_t kBlockRows = 4;
#else
constexpr size_t kWidth = 4;
constexpr size_t kBlockRows = 4;
#endif

using Floats = float __attribute__((vector_size(kWidth * sizeof(float))));
using Words = uint32_t __attribute__((vector_size(kWidth * sizeof(uint32_t))));

// Subtracting zero changes no float, not even the sign of a zero.
inline Floats splat(float value) { return value - Floats{}; }
inline Floats magnitude(Floats values) { return Floats(Words(values) & 0x7fffffffu); }

inline Words laneNumbers() {
  Words numbers{};
  for (uint32_t lane = 0; lane < kWidth; ++lane) numbers[lane] = lane;
  return numbers;
}

#if defined(TRITIUM_AVX512)

inline __mmask16 firstLanes(size_t count) { return static_cast<__mmask16>((1u << count) - 1); }
inline Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats squareRoot(Floats values) { return _mm512_maskz_sqrt_ps(firstLanes(kWidth), values); }
inline uint32_t bitsWhereAtLeast(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
inline Floats loadFirst(const float* source, size_t count) {
  return _mm512_maskz_loadu_ps(firstLanes(count), source);
}
inline void storeFirst(float* target, Floats values, size_t count) {
  _mm512_mask_storeu_ps(target, firstLanes(count), values);
}
inline Floats widenBytes(const int8_t* source) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source));
  return _mm512_maskz_cvtepi32_ps(firstLanes(kWidth), _mm512_maskz_cvtepi8_epi32(firstLanes(kWidth), bytes));
}
inline void narrowToBytes(void* target, Words values) {
  const __m128i bytes = _mm512_maskz_cvtepi32_epi8(firstLanes(kWidth), __m512i(values));
  __builtin_memcpy(target, &bytes, kWidth);
}

#elif defined(TRITIUM_AVX2)

inline __m256i firstLanes(size_t count) { return __m256i(laneNumbers() < static_cast<uint32_t>(count)); }
inline Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats squareRoot(Floats values) { return _mm256_sqrt_ps(values); }
inline uint32_t bitsWhereAtLeast(Floats a, Floats b) { return _mm256_movemask_ps(Floats(a >= b)); }
inline Floats loadFirst(const float* source, size_t count) {
  return _mm256_maskload_ps(source, firstLanes(count));
}
inline void storeFirst(float* target, Floats values, size_t count) {
  _mm256_maskstore_ps(target, firstLanes(count), values);
}
inline Floats widenBytes(const int8_t* source) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(source))));
}
inline void narrowToBytes(void* target, Words values) {
  const __m256i lowest = __m256i(values & 0xffu);
  const __m128i halves =
      _mm_packus_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1));
  const __m128i bytes = _mm_packus_epi16(halves, halves);
  __builtin_memcpy(target, &bytes, kWidth);
}

#else

inline Floats fused(Floats a, Floats b, Floats c) {
  for (size_t lane = 0; lane < kWidth; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
}
inline Floats squareRoot(Floats values) {
  for (size_t lane = 0; lane < kWidth; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
}
inline uint32_t bitsWhereAtLeast(Floats a, Floats b) {
  const Words bits = Words(a >= b) & Words{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
inline Floats loadFirst(const float* source, size_t count) {
  Floats values{};
  for (size_t lane = 0; lane < count; ++lane) values[lane] = source[lane];
  return values;
}
inline void storeFirst(float* target, Floats values, size_t count) {
  for (size_t lane = 0; lane < count; ++lane) target[lane] = values[lane];
}
inline Floats widenBytes(const int8_t* source) {
  Floats values{};
  for (size_t lane = 0; lane < kWidth; ++lane) values[lane] = source[lane];
  return values;
}
inline void narrowToBytes(void* target, Words values) {
  for (size_t lane = 0; lane < kWidth; ++lane)
    static_cast<uint8_t*>(target)[lane] = static_cast<uint8_t>(values[lane]);
}

#endif

// Two ways to reach memory, so that one loop body serves both whole vectors and a row's ragged end.
struct Whole {
  using Unaligned = float __attribute__((vector_size(sizeof(Floats)), aligned(alignof(float))));

  Floats load(const float* source) const { return *reinterpret_cast<const Unaligned*>(source); }
  void store(float* target, Floats values) const { *reinterpret_cast<Unaligned*>(target) = values; }
  Floats padded(Floats values, float) const { return values; }
};

struct Ragged {
  size_t count;

  // Lanes past the end read as zero.
  Floats load(const float* source) const { return loadFirst(source, count); }
  void store(float* target, Floats values) const { storeFirst(target, values, count); }
  Floats padded(Floats values, float padding) const {
    return laneNumbers() < static_cast<uint32_t>(count) ? values : splat(padding);
  }
};

// How many vectors make up the kLanes subtotals of a sum.
constexpr size_t kParts = kLanes / kWidth;

// Calls `body(index, part, access)` for each vector of a row, where part = index / kWidth mod kParts.
template <typename Body>
[[gnu::always_inline]] inline void forEachVector(size_t count, Body body) {
  size_t index = 0;
  while (index + kLanes <= count) {
#pragma GCC unroll 4
    for (size_t part = 0; part < kParts; ++part, index += kWidth) body(index, part, Whole{});
  }
#pragma GCC unroll 4
  for (size_t part = 0; part < kParts; ++part, index += kWidth) {
    if (index < count) body(index, part, Ragged{count - index < kWidth ? count - index : kWidth});
  }
}

struct Subtotals {
  Floats parts[kParts] = {};

  // Folds the upper half onto the lower until one lane is left.
  [[gnu::always_inline]] float total() const {
    using Quad = float __attribute__((vector_size(4 * sizeof(float))));
    Quad quads[kLanes / 4];
    __builtin_memcpy(quads, parts, sizeof quads);
    const Quad folded = (quads[0] + quads[2]) + (quads[1] + quads[3]);
    return (folded[0] + folded[2]) + (folded[1] + folded[3]);
  }
};

}  // namespace
}  // namespace tritium
