// Rounding floats to squares of bytes, and the product of such squares.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

using Integers = int32_t __attribute__((vector_size(sizeof(Floats))));

inline Words loadWords(const uint32_t* source) {
  Words words;
  __builtin_memcpy(&words, source, sizeof words);
  return words;
}

// One vector of a square's lanes, from `lane` on.
template <typename Access>
void roundLanes(Square& square, size_t lane, const float* values, size_t stride, size_t depth,
                Access access) {
  // Magnitudes are compared as words, where NaN is the largest.
  Words largest{};
  for (size_t k = 0; k < depth; ++k) {
    const Words size = Words(magnitude(access.load(values + k * stride)));
    largest = size > largest ? size : largest;
  }
  const Integers finite = Floats(largest) < __builtin_inff();
  const Integers kept = finite & (Floats(largest) >= kLeastRounded);
  const Floats inverse = kTopByte / Floats(largest);

  // Adding this leaves the nearest whole number, ties to even, in a float's lowest bits.
  const Floats shift = splat(0x1.8p23f);
  Words total{};
  for (size_t quad = 0; quad < kQuads; ++quad) {
    Words bytes{};
    for (size_t k = 4 * quad; k < 4 * quad + 4 && k < depth; ++k) {
      const Words level =
          (Words(access.load(values + k * stride) * inverse + shift) - Words(shift)) & Words(kept);
      bytes |= (level & 0xffu) << static_cast<uint32_t>(8 * (k % 4));
      total += level;
    }
    __builtin_memcpy(square.quads[quad] + lane, &bytes, sizeof bytes);
  }
  __builtin_memcpy(square.totals + lane, &total, sizeof total);
  const Floats dropped = finite ? Floats{} : splat(__builtin_nanf(""));
  Whole{}.store(square.scales + lane, kept ? Floats(largest) / kTopByte : dropped);
}

inline void roundSquare(Square& square, const float* values, size_t stride, size_t depth, size_t lanes) {
  if (lanes < kPanel) square = {};
  forEachVector(lanes, [&](size_t lane, size_t, auto access) {
    roundLanes(square, lane, values + lane, stride, depth, access);
  });
}

// A dot product starts from startOf(the left lane's total), and takes each right quad through rightOf.
#if defined(TRITIUM_VNNI)

// The instruction wants one factor unsigned, so 128 is added to the right one and taken off the sum
// beforehand.
constexpr size_t kSquareRows = 8;
inline Words startOf(int32_t total) { return Words(Integers{} - 128 * total); }
inline Words rightOf(Words quads) { return quads ^ 0x80808080u; }
inline Words addDot(Words sum, Words left, Words right) {
  return Words(_mm512_dpbusd_epi32(__m512i(sum), __m512i(right), __m512i(left)));
}

#else

constexpr size_t kSquareRows = 3;
inline Words startOf(int32_t) { return Words{}; }
inline Words rightOf(Words quads) { return quads; }

#if defined(TRITIUM_AVX2)
// The left factor's sign moves to the right one. No level is -128, so no pair of products saturates.
inline Words addDot(Words sum, Words left, Words right) {
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(left)), _mm256_sign_epi8(__m256i(right), __m256i(left)));
  return sum + Words(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#else
inline Words addDot(Words sum, Words left, Words right) {
#pragma GCC unroll 4
  for (uint32_t above = 0; above < 32; above += 8) {
    sum += Words((Integers(left << above) >> 24) * (Integers(right << above) >> 24));
  }
  return sum;
}
#endif

#endif

static_assert(kPanel % kSquareRows == 0 && kPanel % (kBlockVectors * kWidth) == 0);

// Adds one pair of squares to kSquareRows x kBlockVectors sums from (row, col) on.
[[gnu::always_inline]] inline void addSquares(float (&sums)[kSquareRows][kPanel], const Square& left,
                                              const Square& right, size_t row, size_t col) {
  Words dots[kSquareRows][kBlockVectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < kSquareRows; ++r) {
#pragma GCC unroll 3
    for (Words& dot : dots[r]) dot = startOf(left.totals[row + r]);
  }
#pragma GCC unroll 12
  for (size_t quad = 0; quad < kQuads; ++quad) {
    Words columns[kBlockVectors];
#pragma GCC unroll 3
    for (size_t v = 0; v < kBlockVectors; ++v)
      columns[v] = rightOf(loadWords(right.quads[quad] + col + v * kWidth));
#pragma GCC unroll 8
    for (size_t r = 0; r < kSquareRows; ++r) {
      const Words factor = Words{} + left.quads[quad][row + r];
#pragma GCC unroll 3
      for (size_t v = 0; v < kBlockVectors; ++v) dots[r][v] = addDot(dots[r][v], factor, columns[v]);
    }
  }
#pragma GCC unroll 8
  for (size_t r = 0; r < kSquareRows; ++r) {
#pragma GCC unroll 3
    for (size_t v = 0; v < kBlockVectors; ++v) {
      float* sum = sums[r] + col + v * kWidth;
      const Floats scale = splat(left.scales[row + r]) * Whole{}.load(right.scales + col + v * kWidth);
      const Floats dot = __builtin_convertvector(Integers(dots[r][v]), Floats);
      Whole{}.store(sum, fused(dot, scale, Whole{}.load(sum)));
    }
  }
}

inline void multiplySquares(const SquareProduct& product) {
#if defined(TRITIUM_AVX512) && !defined(TRITIUM_VNNI)
  // AVX-512F alone has no arithmetic on bytes.
  return kAvx2Kernels.multiplySquares(product);
#endif
  for (size_t row = 0; row < product.rows; row += kSquareRows) {
    const size_t rows = product.rows - row < kSquareRows ? product.rows - row : kSquareRows;
    const auto forEachSum = [&](auto body) {
      for (size_t r = 0; r < rows; ++r) {
        float* out = product.out + (row + r) * product.outStride;
        forEachVector(product.cols,
                      [&](size_t col, size_t, auto access) { body(r, col, out + col, access); });
      }
    };
    alignas(64) float sums[kSquareRows][kPanel];
    for (auto& line : sums) {
      for (size_t col = 0; col < kPanel; col += kWidth) Whole{}.store(line + col, Floats{});
    }
    if (product.accumulate) {
      forEachSum([&](size_t r, size_t col, float* out, auto access) {
        Whole{}.store(sums[r] + col, access.load(out));
      });
    }
    for (size_t col = 0; col < product.cols; col += kBlockVectors * kWidth) {
      for (size_t k = 0; k < product.squares; ++k)
        addSquares(sums, product.left[k], product.right[k], row, col);
    }
    forEachSum([&](size_t r, size_t col, float* out, auto access) {
      access.store(out, Whole{}.load(sums[r] + col));
    });
  }
}

}  // namespace
}  // namespace tritium
