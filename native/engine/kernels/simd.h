// SIMD primitives for each instruction set. The tuned kernels are written once against these and compiled
// once per set. Everything has internal linkage, so that the linker cannot mix up the copies.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/kernels.h"

#if defined(TRITIUM_AVX512) || defined(TRITIUM_AVX2)
#include <immintrin.h>
#endif

namespace tritium {
namespace {

// A matmul keeps kBlockRows x kBlockVectors accumulators in registers. kWidth is the floats per vector.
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

using FloatVec = float __attribute__((vector_size(kWidth * sizeof(float))));
using UintVec = uint32_t __attribute__((vector_size(kWidth * sizeof(uint32_t))));

// Broadcasts a value. Subtracting zero preserves every float, including the sign of a zero.
inline FloatVec splat(float value) { return value - FloatVec{}; }
inline FloatVec magnitude(FloatVec values) { return FloatVec(UintVec(values) & 0x7fffffffu); }

inline UintVec laneIndices() {
  UintVec numbers{};
  for (uint32_t lane = 0; lane < kWidth; ++lane) numbers[lane] = lane;
  return numbers;
}

#if defined(TRITIUM_AVX512)

inline __mmask16 firstLanes(size_t count) { return static_cast<__mmask16>((1u << count) - 1); }
inline FloatVec fmadd(FloatVec a, FloatVec b, FloatVec c) { return _mm512_fmadd_ps(a, b, c); }
inline FloatVec squareRoot(FloatVec values) { return _mm512_maskz_sqrt_ps(firstLanes(kWidth), values); }
inline uint32_t bitsWhereAtLeast(FloatVec a, FloatVec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
inline FloatVec loadFirst(const float* source, size_t count) {
  return _mm512_maskz_loadu_ps(firstLanes(count), source);
}
inline void storeFirst(float* target, FloatVec values, size_t count) {
  _mm512_mask_storeu_ps(target, firstLanes(count), values);
}
inline FloatVec widenBytes(const int8_t* source) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source));
  return _mm512_maskz_cvtepi32_ps(firstLanes(kWidth), _mm512_maskz_cvtepi8_epi32(firstLanes(kWidth), bytes));
}
inline UintVec widenWords(const uint16_t* source) {
  const __m256i words = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source));
  return UintVec(_mm512_maskz_cvtepu16_epi32(firstLanes(kWidth), words));
}
inline void narrowToBytes(void* target, UintVec values) {
  const __m128i bytes = _mm512_maskz_cvtepi32_epi8(firstLanes(kWidth), __m512i(values));
  __builtin_memcpy(target, &bytes, kWidth);
}

#elif defined(TRITIUM_AVX2)

inline __m256i firstLanes(size_t count) { return __m256i(laneIndices() < static_cast<uint32_t>(count)); }
inline FloatVec fmadd(FloatVec a, FloatVec b, FloatVec c) { return _mm256_fmadd_ps(a, b, c); }
inline FloatVec squareRoot(FloatVec values) { return _mm256_sqrt_ps(values); }
inline uint32_t bitsWhereAtLeast(FloatVec a, FloatVec b) { return _mm256_movemask_ps(FloatVec(a >= b)); }
inline FloatVec loadFirst(const float* source, size_t count) {
  return _mm256_maskload_ps(source, firstLanes(count));
}
inline void storeFirst(float* target, FloatVec values, size_t count) {
  _mm256_maskstore_ps(target, firstLanes(count), values);
}
inline FloatVec widenBytes(const int8_t* source) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(source))));
}
inline UintVec widenWords(const uint16_t* source) {
  return UintVec(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
}
inline void narrowToBytes(void* target, UintVec values) {
  const __m256i lowest = __m256i(values & 0xffu);
  const __m128i halves =
      _mm_packus_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1));
  const __m128i bytes = _mm_packus_epi16(halves, halves);
  __builtin_memcpy(target, &bytes, kWidth);
}

#else

inline FloatVec fmadd(FloatVec a, FloatVec b, FloatVec c) {
  for (size_t lane = 0; lane < kWidth; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
}
inline FloatVec squareRoot(FloatVec values) {
  for (size_t lane = 0; lane < kWidth; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
}
inline uint32_t bitsWhereAtLeast(FloatVec a, FloatVec b) {
  const UintVec bits = UintVec(a >= b) & UintVec{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
inline FloatVec loadFirst(const float* source, size_t count) {
  FloatVec values{};
  for (size_t lane = 0; lane < count; ++lane) values[lane] = source[lane];
  return values;
}
inline void storeFirst(float* target, FloatVec values, size_t count) {
  for (size_t lane = 0; lane < count; ++lane) target[lane] = values[lane];
}
inline FloatVec widenBytes(const int8_t* source) {
  FloatVec values{};
  for (size_t lane = 0; lane < kWidth; ++lane) values[lane] = source[lane];
  return values;
}
inline UintVec widenWords(const uint16_t* source) {
  return UintVec{source[0], source[1], source[2], source[3]};
}
inline void narrowToBytes(void* target, UintVec values) {
  for (size_t lane = 0; lane < kWidth; ++lane)
    static_cast<uint8_t*>(target)[lane] = static_cast<uint8_t>(values[lane]);
}

#endif

// Memory access for full vectors and, below, for a row's partial last vector. Loop bodies take either as a
// parameter.
struct FullAccess {
  using Unaligned = float __attribute__((vector_size(sizeof(FloatVec)), aligned(alignof(float))));

  FloatVec load(const float* source) const { return *reinterpret_cast<const Unaligned*>(source); }
  void store(float* target, FloatVec values) const { *reinterpret_cast<Unaligned*>(target) = values; }
  FloatVec padded(FloatVec values, float) const { return values; }
};

struct TailAccess {
  size_t count;

  // Lanes past the end read as zero.
  FloatVec load(const float* source) const { return loadFirst(source, count); }
  void store(float* target, FloatVec values) const { storeFirst(target, values, count); }
  FloatVec padded(FloatVec values, float padding) const {
    return laneIndices() < static_cast<uint32_t>(count) ? values : splat(padding);
  }
};

// The number of vectors that hold a reduction's kLanes partial sums.
constexpr size_t kParts = kLanes / kWidth;

// Calls `body(index, part, access)` for each vector of a row, where part = index / kWidth mod kParts.
template <typename Body>
[[gnu::always_inline]] inline void forEachVector(size_t count, Body body) {
  size_t index = 0;
  while (index + kLanes <= count) {
#pragma GCC unroll 4
    for (size_t part = 0; part < kParts; ++part, index += kWidth) body(index, part, FullAccess{});
  }
#pragma GCC unroll 4
  for (size_t part = 0; part < kParts; ++part, index += kWidth) {
    if (index < count) body(index, part, TailAccess{count - index < kWidth ? count - index : kWidth});
  }
}

struct PartialSums {
  FloatVec parts[kParts] = {};

  // Adds the upper half to the lower half until one lane is left, in the order of reference.cc.
  [[gnu::always_inline]] float total() const {
    using Float4 = float __attribute__((vector_size(4 * sizeof(float))));
    Float4 groups[kLanes / 4];
    __builtin_memcpy(groups, parts, sizeof groups);
    const Float4 folded = (groups[0] + groups[2]) + (groups[1] + groups[3]);
    return (folded[0] + folded[2]) + (folded[1] + folded[3]);
  }
};

}  // namespace
}  // namespace tritium
