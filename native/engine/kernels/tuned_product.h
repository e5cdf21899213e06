// The matrix product, in blocks whose sums stay in registers for the whole depth.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

// Rows x Vectors sums from (row, col) on. `last` reaches the final vector of each row.
template <size_t Rows, size_t Vectors, typename Access>
[[gnu::noinline]] void multiplyBlock(const Product& product, size_t row, size_t col, Access last) {
  const auto load = [last](const float* start, size_t vector) {
    return vector + 1 == Vectors ? last.load(start + vector * kWidth) : Whole{}.load(start + vector * kWidth);
  };
  const float* left = product.left + row * product.leftRowStride;
  const float* right = product.right + col;
  float* out = product.out + row * product.outStride + col;

  Floats sums[Rows][Vectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
    for (size_t v = 0; v < Vectors; ++v) {
      sums[r][v] = product.accumulate ? load(out + r * product.outStride, v) : Floats{};
    }
  }

  for (size_t k = 0; k < product.depth; ++k) {
    Floats columns[Vectors];
#pragma GCC unroll 3
    for (size_t v = 0; v < Vectors; ++v) columns[v] = load(right + k * product.rightStride, v);
#pragma GCC unroll 8
    for (size_t r = 0; r < Rows; ++r) {
      const Floats factor = splat(left[r * product.leftRowStride + k * product.leftDepthStride]);
#pragma GCC unroll 3
      for (size_t v = 0; v < Vectors; ++v) sums[r][v] = fused(factor, columns[v], sums[r][v]);
    }
  }

#pragma GCC unroll 8
  for (size_t r = 0; r < Rows; ++r, out += product.outStride) {
#pragma GCC unroll 3
    for (size_t v = 0; v + 1 < Vectors; ++v) Whole{}.store(out + v * kWidth, sums[r][v]);
    last.store(out + (Vectors - 1) * kWidth, sums[r][Vectors - 1]);
  }
}

// All rows from `row` on, in blocks of Rows and then of ever fewer.
template <size_t Rows, size_t Vectors, typename Access>
void multiplyRows(const Product& product, size_t row, size_t col, Access last) {
  for (; row + Rows <= product.rows; row += Rows) multiplyBlock<Rows, Vectors>(product, row, col, last);
  if constexpr (Rows > 1) multiplyRows<Rows / 2, Vectors>(product, row, col, last);
}

// All columns from `col` on, likewise.
template <size_t Vectors>
void multiplyColumns(const Product& product, size_t col) {
  for (; col + Vectors * kWidth <= product.cols; col += Vectors * kWidth) {
    multiplyRows<kBlockRows, Vectors>(product, 0, col, Whole{});
  }
  if constexpr (Vectors > 1) {
    multiplyColumns<Vectors - 1>(product, col);
  } else if (col < product.cols) {
    multiplyRows<kBlockRows, 1>(product, 0, col, Ragged{product.cols - col});
  }
}

inline void multiply(const Product& product) { multiplyColumns<kBlockVectors>(product, 0); }

}  // namespace
}  // namespace tritium
