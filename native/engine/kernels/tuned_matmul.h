// The f32 matmul, register-blocked: each block's accumulators stay in registers for the whole depth.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

// Computes the [Rows x Vectors * kWidth] block of `out` at (row, col). `last` accesses each row's final
// vector, which may be partial.
template <size_t Rows, size_t Vectors, typename Access>
[[gnu::noinline]] void matmulBlock(const MatmulArgs& args, size_t row, size_t col, Access last) {
  const auto load = [last](const float* start, size_t vector) {
    return vector + 1 == Vectors ? last.load(start + vector * kWidth)
                                 : FullAccess{}.load(start + vector * kWidth);
  };
  const float* left = args.left + row * args.leftRowStride;
  const float* right = args.right + col;
  float* out = args.out + row * args.outStride + col;

  FloatVec sums[Rows][Vectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
    for (size_t v = 0; v < Vectors; ++v) {
      sums[r][v] = args.accumulate ? load(out + r * args.outStride, v) : FloatVec{};
    }
  }

  for (size_t k = 0; k < args.depth; ++k) {
    FloatVec columns[Vectors];
#pragma GCC unroll 3
    for (size_t v = 0; v < Vectors; ++v) columns[v] = load(right + k * args.rightStride, v);
#pragma GCC unroll 8
    for (size_t r = 0; r < Rows; ++r) {
      const FloatVec factor = splat(left[r * args.leftRowStride + k * args.leftDepthStride]);
#pragma GCC unroll 3
      for (size_t v = 0; v < Vectors; ++v) sums[r][v] = fmadd(factor, columns[v], sums[r][v]);
    }
  }

#pragma GCC unroll 8
  for (size_t r = 0; r < Rows; ++r, out += args.outStride) {
#pragma GCC unroll 3
    for (size_t v = 0; v + 1 < Vectors; ++v) FullAccess{}.store(out + v * kWidth, sums[r][v]);
    last.store(out + (Vectors - 1) * kWidth, sums[r][Vectors - 1]);
  }
}

// Computes all rows from `row` on, in blocks of Rows, then Rows / 2, and so on.
template <size_t Rows, size_t Vectors, typename Access>
void matmulRows(const MatmulArgs& args, size_t row, size_t col, Access last) {
  for (; row + Rows <= args.rows; row += Rows) matmulBlock<Rows, Vectors>(args, row, col, last);
  if constexpr (Rows > 1) matmulRows<Rows / 2, Vectors>(args, row, col, last);
}

// Computes all columns from `col` on, in blocks of Vectors, then fewer, then a partial vector.
template <size_t Vectors>
void matmulColumns(const MatmulArgs& args, size_t col) {
  for (; col + Vectors * kWidth <= args.cols; col += Vectors * kWidth) {
    matmulRows<kBlockRows, Vectors>(args, 0, col, FullAccess{});
  }
  if constexpr (Vectors > 1) {
    matmulColumns<Vectors - 1>(args, col);
  } else if (col < args.cols) {
    matmulRows<kBlockRows, 1>(args, 0, col, TailAccess{args.cols - col});
  }
}

// out[rows x cols] (+)= left[rows x depth] * right[depth x cols]
inline void matmul(const MatmulArgs& args) { matmulColumns<kBlockVectors>(args, 0); }

}  // namespace
}  // namespace tritium
