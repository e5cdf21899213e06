// The `blocks` encoding of a matrix: the arrays of BlockRows in order, each for all rows, without gaps.
#pragma once

#include <span>
#include <vector>

#include "blocks/grid.h"
#include "model/source.h"
#include "support/file.h"

namespace tritium {

// Consecutive rows of a matrix. The arrays that its encoding lacks are empty.
struct BlockRows {
  // All values start at zero.
  BlockRows(const BlockGrid& grid, size_t rows, size_t cols, bool hasRemainders);

  std::vector<uint16_t> scales;            // [rows x blocks], f16
  std::vector<uint16_t> offsets;           // [rows x blocks], f16
  std::vector<int8_t> multipliers;         // [rows x groups]
  std::vector<uint8_t> offsetMultipliers;  // [rows x groups]
  std::vector<uint8_t> codes;              // [rows x cols]
  std::vector<int8_t> remainders;          // [rows x cols]
};

// Throws unless the grid's groups divide the matrix's columns.
void requireWholeGroups(const BlockGrid& grid, const MatrixShape& shape);

// Thread-safe.
class BlockFile {
 public:
  BlockFile(const FilePosition& position, File::Access access, const MatrixShape& shape, BlockGrid grid,
            bool hasRemainders);
  // Opens a tensor for reading. It may also be in one of llama.cpp's own layouts.
  BlockFile(const TensorSource& tensor, const MatrixShape& shape);

  // Throws if a value lies outside the grid.
  BlockRows read(size_t first, size_t count) const;
  // Reads weights[count x cols].
  void readWeights(float* weights, size_t first, size_t count) const;
  // Leaves out the remainders if the file has none.
  void write(size_t first, const BlockRows& rows) const;
  // Writes each row at its own index.
  void scatter(std::span<const size_t> indices, const BlockRows& rows) const;

 private:
  template <typename Rows, typename Body>
  void forEachArray(Rows& rows, size_t first, Body body) const;
  void readStock(BlockRows& rows, size_t first, size_t count) const;

  File file_;
  BlockGrid grid_;
  size_t rows_;
  size_t cols_;
  bool hasRemainders_;
  std::optional<StockLayout> stock_;
};

}  // namespace tritium
