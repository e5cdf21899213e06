// The f32 matmul. It is cut into pieces whose right operand stays in the L1 cache, and each piece into
// blocks whose sums stay in registers.
#pragma once

#include "kernels/simd.h"

namespace tritium {
namespace {

// A block of four rows reads its right operand faster than the L2 cache can supply it, and a piece of this
// depth takes 18 kB of L1. AVX-512's blocks have eight rows, and take the whole depth.
constexpr bool kCutsDepth = kWidth < 16;
constexpr size_t kPieceDepth = 96;
// A transposed left operand takes a cache line of L1 for each step of depth, so its pieces are shallower.
constexpr size_t kTransposedPieceDepth = 64;
constexpr size_t kLineFloats = 16;
constexpr size_t kBlockCols = kBlockVectors * kWidth;

// Computes the [Rows x Vectors * kWidth] block of `out` at (row, col). `last` accesses each row's final
// vector, which may be partial.
template <size_t Rows, size_t Vectors, typename Access>
[[gnu::always_inline]] inline void matmulBlock(const MatmulArgs& args, size_t row, size_t col, Access last) {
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

// Prefetches what the block at (row, col) needs of `out`, and its share of its rows of `left`. The rows of a
// piece are too short for the hardware's prefetcher. A prefetch past the end of a matrix is harmless.
template <size_t Rows>
[[gnu::always_inline]] inline void prefetchBlock(const MatmulArgs& args, size_t row, size_t col) {
  constexpr size_t kShare = kPieceDepth / (kPanel / kBlockCols);
#pragma GCC unroll 8
  for (size_t r = row; r < row + Rows; ++r) {
    const float* out = args.out + r * args.outStride + col;
    __builtin_prefetch(out, 1);
    __builtin_prefetch(out + kBlockCols - 1, 1);
    const float* left = args.left + r * args.leftRowStride + col / kBlockCols * kShare;
#pragma GCC unroll 4
    for (size_t k = 0; k < kShare; k += kLineFloats) __builtin_prefetch(left + k);
  }
}

// Prefetches one block's share of the next piece of `right`, into the L2 cache. A weight gradient has so
// few rows that it would otherwise wait for each piece.
[[gnu::always_inline]] inline void prefetchNextPiece(const MatmulArgs& args, size_t block) {
  constexpr size_t kShare = 4;
  if (block >= kTransposedPieceDepth / kShare) return;
  const float* right = args.right + (args.depth + block * kShare) * args.rightStride;
#pragma GCC unroll 4
  for (size_t k = 0; k < kShare; ++k, right += args.rightStride) {
#pragma GCC unroll 3
    for (size_t col = 0; col < kPanel; col += kLineFloats) __builtin_prefetch(right + col, 0, 2);
  }
}

template <size_t Rows, size_t Vectors, typename Access>
[[gnu::noinline]] void matmulOneBlock(const MatmulArgs& args, size_t row, size_t col, Access last) {
  matmulBlock<Rows, Vectors>(args, row, col, last);
}

// Computes Rows rows from `col` on, in blocks of Vectors, then fewer, then a partial vector.
template <size_t Rows, size_t Vectors>
void matmulColumns(const MatmulArgs& args, size_t row, size_t col) {
  for (; col + Vectors * kWidth <= args.cols; col += Vectors * kWidth) {
    matmulOneBlock<Rows, Vectors>(args, row, col, FullAccess{});
  }
  if constexpr (Vectors > 1) {
    matmulColumns<Rows, Vectors - 1>(args, row, col);
  } else if (col < args.cols) {
    matmulOneBlock<Rows, 1>(args, row, col, TailAccess{args.cols - col});
  }
}

// Computes all rows from `row` on, in blocks of Rows and then fewer.
template <size_t Rows>
void matmulRows(const MatmulArgs& args, size_t row) {
  for (; row + Rows <= args.rows; row += Rows) matmulColumns<Rows, kBlockVectors>(args, row, 0);
  if constexpr (Rows > 1) matmulRows<(Rows > 4 ? Rows / 2 : Rows - 1)>(args, row);
}

// Computes the whole blocks of a piece of kPanel columns, and returns how many rows they cover. A block of a
// piece is so short that a call for each would cost 3%.
template <bool LeftIsTransposed>
[[gnu::noinline]] size_t matmulWholeBlocks(MatmulArgs args) {
  (LeftIsTransposed ? args.leftRowStride : args.leftDepthStride) = 1;
  size_t row = 0;
  for (size_t block = 0; row + kBlockRows <= args.rows; row += kBlockRows) {
#pragma GCC unroll 1
    for (size_t col = 0; col < kPanel; col += kBlockCols) {
      if constexpr (LeftIsTransposed) {
        prefetchNextPiece(args, block++);
      } else {
        prefetchBlock<kBlockRows>(args, row + kBlockRows, col);
      }
      matmulBlock<kBlockRows, kBlockVectors>(args, row, col, FullAccess{});
    }
  }
  return row;
}

inline void matmulPiece(const MatmulArgs& args) {
  size_t row = 0;
  if constexpr (kCutsDepth) {
    if (args.cols == kPanel && args.leftDepthStride == 1) {
      row = matmulWholeBlocks<false>(args);
    } else if (args.cols == kPanel && args.leftRowStride == 1) {
      row = matmulWholeBlocks<true>(args);
    }
  }
  matmulRows<kBlockRows>(args, row);
}

// out[rows x cols] (+)= left[rows x depth] * right[depth x cols]
inline void matmul(const MatmulArgs& args) {
  const size_t cutDepth = args.leftDepthStride == 1 ? kPieceDepth : kTransposedPieceDepth;
  const size_t maxDepth = kCutsDepth ? cutDepth : args.depth;
  MatmulArgs piece = args;
  for (size_t col = 0; col < args.cols; col += kPanel) {
    piece.cols = args.cols - col < kPanel ? args.cols - col : kPanel;
    piece.out = args.out + col;
    size_t k = 0;
    do {
      piece.depth = args.depth - k < maxDepth ? args.depth - k : maxDepth;
      piece.left = args.left + k * args.leftDepthStride;
      piece.right = args.right + k * args.rightStride + col;
      piece.accumulate = args.accumulate || k > 0;
      matmulPiece(piece);
    } while ((k += piece.depth) < args.depth);
  }
}

}  // namespace
}  // namespace tritium
