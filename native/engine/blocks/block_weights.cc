#include "blocks/block_weights.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tritium {

BlockWeights::BlockWeights(Arena& arena, size_t rowCount, size_t colCount, BlockGrid blockGrid)
    : LevelWeights(arena, rowCount, colCount),
      grid(std::move(blockGrid)),
      blocks(grid.blocks(cols)),
      groups(grid.groups(cols)),
      scales_(arena.allocate<uint16_t>(rows * blocks)),
      multipliers_(arena.allocate<int8_t>(rows * groups)) {
  const size_t paddedRows = roundUp(rows, kPanel);
  levels_.scalesPerRow = grid.groups(roundUp(cols, kPanel));
  levels_.scaleShift = std::countr_zero(grid.groupSize);
  levels_.scales = arena.allocate<float>(paddedRows * levels_.scalesPerRow);
  if (!grid.hasOffsets()) return;
  levels_.offsets = arena.allocate<float>(paddedRows * levels_.scalesPerRow);
  offsets_ = arena.allocate<uint16_t>(rows * blocks);
  offsetMultipliers_ = arena.allocate<uint8_t>(rows * groups);
}

void BlockWeights::load(Processor& processor, const ModelSource& source, size_t index, float* masters) {
  const MatrixShape shape = source.stored.matrixShape(index);
  const BlockFile file(source.tensor(shape.name), shape);
  processor.pool.runRanges(rows, kPanel, [&](size_t first, size_t count, size_t) {
    const BlockRows stored = file.read(first, count);
    std::ranges::copy(stored.scales, scales(first));
    std::ranges::copy(stored.multipliers, multipliers_ + first * groups);
    if (grid.hasOffsets()) {
      std::ranges::copy(stored.offsets, offsets(first));
      std::ranges::copy(stored.offsetMultipliers, offsetMultipliers_ + first * groups);
    }
    for (size_t row = 0; row < count; ++row) {
      storeLevels(first + row, 0, &stored.codes[row * cols], cols);
      refreshGroups(first + row);
    }
    if (masters == nullptr) return;
    float* target = masters + first * cols;
    std::ranges::copy(stored.codes, target);
    for (size_t i = 0; i < stored.remainders.size(); ++i) target[i] += stored.remainders[i] * kRemainderUnit;
  });
}

void BlockWeights::write(ThreadPool& pool, const FilePosition& target, const MatrixShape& shape) const {
  const auto codeOfLevel = grid.codeOfLevel();
  const BlockFile file(target, File::Access::kWrite, shape, grid, false);
  pool.runRanges(rows, kPanel, [&](size_t first, size_t count, size_t) {
    BlockRows stored(grid, count, cols, false);
    const auto fill = [](auto& array, const auto* values) {
      std::copy_n(values, array.size(), array.begin());
    };
    fill(stored.scales, scales(first));
    fill(stored.multipliers, multipliers(first));
    if (grid.hasOffsets()) {
      fill(stored.offsets, offsets(first));
      fill(stored.offsetMultipliers, offsetMultipliers(first));
    }
    for (size_t row = 0; row < count; ++row) {
      copyLevels(reinterpret_cast<int8_t*>(&stored.codes[row * cols]), first + row);
    }
    for (uint8_t& level : stored.codes) level = codeOfLevel[level];
    file.write(first, stored);
  });
}

void BlockWeights::storeLevels(size_t row, size_t col, const uint8_t* codes, size_t count) {
  const auto* table = reinterpret_cast<const uint8_t*>(grid.levels.data());
  uint32_t* word = &levels_.word(row, col / kLevelGroup);
  for (const uint8_t* end = codes + count; codes < end; codes += kLevelGroup, word += kLevelRows) {
    *word = table[codes[0]] | table[codes[1]] << 8 | table[codes[2]] << 16 | uint32_t{table[codes[3]]} << 24;
  }
}

void BlockWeights::setCodes(const Kernels& kernels, size_t row, float* masters) {
  constexpr size_t kPiece = 256;
  const float last = grid.lastCode();
  for (size_t col = 0; col < cols; col += kPiece) {
    const size_t count = std::min(kPiece, cols - col);
    uint8_t codes[kPiece];
    kernels.roundToCodes(codes, masters + col, count, last);
    storeLevels(row, col, codes, count);
  }
}

void BlockWeights::refreshGroups(size_t row) {
  const size_t perBlock = grid.groupsPerBlock();
  for (size_t block = 0; block < blocks; ++block) {
    const float scale = halfToFloat(scales(row)[block]);
    for (size_t group = block * perBlock; group < std::min(groups, (block + 1) * perBlock); ++group) {
      const size_t index = levels_.scaleIndex(row, group * grid.groupSize);
      levels_.scales[index] = scale * multipliers(row)[group];
      if (grid.hasOffsets())
        levels_.offsets[index] = halfToFloat(offsets(row)[block]) * offsetMultipliers(row)[group];
    }
  }
}

void BlockWeights::copyLevels(int8_t* target, size_t row) const {
  const uint32_t* word = &levels_.word(row, 0);
  for (size_t col = 0; col < cols; col += kLevelGroup, word += kLevelRows)
    std::memcpy(target + col, word, kLevelGroup);
}

}  // namespace tritium
