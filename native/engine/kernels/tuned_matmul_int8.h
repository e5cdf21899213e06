// The int8 matmul of `fast` mode: quantising floats to tiles, and multiplying tiles.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

using IntVec = int32_t __attribute__((vector_size(sizeof(FloatVec))));

inline UintVec loadWords(const uint32_t* source) {
  UintVec words;
  __builtin_memcpy(&words, source, sizeof words);
  return words;
}

// Quantises values[depth x kWidth] into one vector of the tile's lanes, starting at `lane`.
template <typename Access>
void quantiseLanes(Int8Tile& tile, size_t lane, const float* values, size_t stride, size_t depth,
                   Access access) {
  // Magnitudes are compared as integers, where NaN is the largest.
  UintVec absMax{};
  for (size_t k = 0; k < depth; ++k) {
    const UintVec bits = UintVec(magnitude(access.load(values + k * stride)));
    absMax = bits > absMax ? bits : absMax;
  }
  const IntVec finite = FloatVec(absMax) < __builtin_inff();
  const IntVec usable = finite & (FloatVec(absMax) >= kMinAbsMax);
  const FloatVec inverse = kInt8Max / FloatVec(absMax);

  // Adding this rounds to the nearest integer, ties to even, and leaves it in the float's lowest bits.
  const FloatVec shift = splat(0x1.8p23f);
  UintVec total{};
  for (size_t word = 0; word < kTileWords; ++word) {
    UintVec bytes{};
    for (size_t k = 4 * word; k < 4 * word + 4 && k < depth; ++k) {
      const UintVec level =
          (UintVec(access.load(values + k * stride) * inverse + shift) - UintVec(shift)) & UintVec(usable);
      bytes |= (level & 0xffu) << static_cast<uint32_t>(8 * (k % 4));
      total += level;
    }
    __builtin_memcpy(tile.packed[word] + lane, &bytes, sizeof bytes);
  }
  __builtin_memcpy(tile.byteSums + lane, &total, sizeof total);
  const FloatVec invalidScale = finite ? FloatVec{} : splat(__builtin_nanf(""));
  FullAccess{}.store(tile.scales + lane, usable ? FloatVec(absMax) / kInt8Max : invalidScale);
}

// Quantises values[depth x lanes] to int8, with one scale per column.
inline void quantiseTile(Int8Tile& tile, const float* values, size_t stride, size_t depth, size_t lanes) {
  if (lanes < kPanel) tile = {};
  forEachVector(lanes, [&](size_t lane, size_t, auto access) {
    quantiseLanes(tile, lane, values + lane, stride, depth, access);
  });
}

// int8 dot products for each instruction set. A sum starts at initialSum(the left lane's byte sum), and each
// word of the right operand goes through biasRight.
#if defined(TRITIUM_VNNI)

// vpdpbusd needs one unsigned operand, so 128 is added to the right one and the initial sum cancels that.
constexpr size_t kInt8BlockRows = 8;
inline UintVec initialSum(int32_t total) { return UintVec(IntVec{} - 128 * total); }
inline UintVec biasRight(UintVec packed) { return packed ^ 0x80808080u; }
inline UintVec accumulateDot(UintVec sum, UintVec left, UintVec right) {
  return UintVec(_mm512_dpbusd_epi32(__m512i(sum), __m512i(right), __m512i(left)));
}

#else

constexpr size_t kInt8BlockRows = 3;
inline UintVec initialSum(int32_t) { return UintVec{}; }
inline UintVec biasRight(UintVec packed) { return packed; }

#if defined(TRITIUM_AVX2)
// Moves the left operand's sign to the right one. No value is -128, so no pair of products saturates.
inline UintVec accumulateDot(UintVec sum, UintVec left, UintVec right) {
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(left)), _mm256_sign_epi8(__m256i(right), __m256i(left)));
  return sum + UintVec(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#else
inline UintVec accumulateDot(UintVec sum, UintVec left, UintVec right) {
#pragma GCC unroll 4
  for (uint32_t shift = 0; shift < 32; shift += 8) {
    sum += UintVec((IntVec(left << shift) >> 24) * (IntVec(right << shift) >> 24));
  }
  return sum;
}
#endif

#endif

static_assert(kPanel % kInt8BlockRows == 0 && kPanel % (kBlockVectors * kWidth) == 0);

// Adds the product of two tiles to the [kInt8BlockRows x kBlockVectors * kWidth] block at (row, col).
[[gnu::always_inline]] inline void accumulateTiles(float (&sums)[kInt8BlockRows][kPanel],
                                                   const Int8Tile& left, const Int8Tile& right, size_t row,
                                                   size_t col) {
  UintVec dots[kInt8BlockRows][kBlockVectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < kInt8BlockRows; ++r) {
#pragma GCC unroll 3
    for (UintVec& dot : dots[r]) dot = initialSum(left.byteSums[row + r]);
  }
#if defined(TRITIUM_AVX2)
// Unrolled, the loop no longer fits in AVX2's 16 registers.
#pragma GCC unroll 1
#else
#pragma GCC unroll 12
#endif
  for (size_t word = 0; word < kTileWords; ++word) {
    UintVec columns[kBlockVectors];
#pragma GCC unroll 3
    for (size_t v = 0; v < kBlockVectors; ++v)
      columns[v] = biasRight(loadWords(right.packed[word] + col + v * kWidth));
#pragma GCC unroll 8
    for (size_t r = 0; r < kInt8BlockRows; ++r) {
      const UintVec factor = UintVec{} + left.packed[word][row + r];
#pragma GCC unroll 3
      for (size_t v = 0; v < kBlockVectors; ++v) dots[r][v] = accumulateDot(dots[r][v], factor, columns[v]);
    }
  }
#pragma GCC unroll 8
  for (size_t r = 0; r < kInt8BlockRows; ++r) {
#pragma GCC unroll 3
    for (size_t v = 0; v < kBlockVectors; ++v) {
      float* sum = sums[r] + col + v * kWidth;
      const FloatVec scale = splat(left.scales[row + r]) * FullAccess{}.load(right.scales + col + v * kWidth);
      const FloatVec dot = __builtin_convertvector(IntVec(dots[r][v]), FloatVec);
      FullAccess{}.store(sum, fmadd(dot, scale, FullAccess{}.load(sum)));
    }
  }
}

// out[rows x cols] (+)= the sum over k of left[k] * right[k], dequantised by the lanes' scales.
inline void matmulInt8(const Int8MatmulArgs& args) {
#if defined(TRITIUM_AVX512) && !defined(TRITIUM_VNNI)
  // AVX-512F alone has no int8 arithmetic.
  return kAvx2Kernels.matmulInt8(args);
#endif
  for (size_t row = 0; row < args.rows; row += kInt8BlockRows) {
    const size_t rows = args.rows - row < kInt8BlockRows ? args.rows - row : kInt8BlockRows;
    const auto forEachSum = [&](auto body) {
      for (size_t r = 0; r < rows; ++r) {
        float* out = args.out + (row + r) * args.outStride;
        forEachVector(args.cols, [&](size_t col, size_t, auto access) { body(r, col, out + col, access); });
      }
    };
    alignas(64) float sums[kInt8BlockRows][kPanel];
    for (auto& line : sums) {
      for (size_t col = 0; col < kPanel; col += kWidth) FullAccess{}.store(line + col, FloatVec{});
    }
    if (args.accumulate) {
      forEachSum([&](size_t r, size_t col, float* out, auto access) {
        FullAccess{}.store(sums[r] + col, access.load(out));
      });
    }
    for (size_t col = 0; col < args.cols; col += kBlockVectors * kWidth) {
      for (size_t k = 0; k < args.tiles; ++k) accumulateTiles(sums, args.left[k], args.right[k], row, col);
    }
    forEachSum([&](size_t r, size_t col, float* out, auto access) {
      access.store(out, FullAccess{}.load(sums[r] + col));
    });
  }
}

}  // namespace
}  // namespace tritium
