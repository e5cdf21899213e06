#include "packed/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "blocks/block_file.h"
#include "model/ladder.h"
#include "model/ladder_tensor.h"
#include "model/salt_rows.h"

namespace tritium {
namespace {

// Returns the narrowest panel that holds these ascending levels, without its arrays.
PackedPanel panelFor(std::span<const int8_t> levels, size_t cols, size_t groupSize, size_t blockSize) {
  PackedPanel panel{.cols = cols, .bits = 8, .groupSize = groupSize, .blockSize = blockSize};
  const size_t span = levels.back() - levels.front();
  if (levels.size() <= kTableLevels) {
    panel.bits = std::max<size_t>(2, std::bit_width(levels.size() - 1));
    std::ranges::copy(levels, panel.table);
  } else if (span + 1 == levels.size() && std::bit_width(span) <= 6) {
    panel.bits = std::bit_width(span);
    panel.lowest = levels.front();
  }
  return panel;
}

PackedPanel ternaryPanel(size_t planes, size_t cols, size_t blockSize) {
  return {.cols = cols,
          .bits = 2 * planes,
          .planes = planes,
          .isTernary = true,
          .groupSize = blockSize,
          .blockSize = blockSize};
}

// Returns a panel for the levels of a ladder with this many planes.
PackedPanel ladderPanel(size_t planes, size_t cols) {
  const size_t blockSize = roundUp(cols, kLanes);
  if (planes == 1) return ternaryPanel(1, cols, blockSize);
  const int top = static_cast<int>(topLevel(planes));
  std::vector<int8_t> levels(2 * top + 1);
  std::iota(levels.begin(), levels.end(), -top);
  return panelFor(levels, cols, blockSize, blockSize);
}

// Stores one row's values[count] in an array of [count][kPanel].
template <typename Target, typename Source>
void storeColumn(Target* array, size_t slot, const Source* values, size_t count) {
  for (size_t index = 0; index < count; ++index)
    array[index * kPanel + slot % kPanel] = static_cast<Target>(values[index]);
}

// The rows are sorted by their planes, and a panel is as wide as its last row needs.
void loadLadder(PackedWeights& weights, ThreadPool& pool, const LadderReader& reader) {
  const size_t rows = weights.rows, cols = weights.cols;
  std::vector<PackedPanel> panels(ceilDiv(rows, kPanel));
  std::vector<uint32_t> slots(rows);
  uint32_t next = 0;
  for (size_t planes = 1; planes <= kMaxLadderPlanes; ++planes) {
    const PackedPanel panel = ladderPanel(planes, cols);
    for (size_t row = 0; row < rows; ++row) {
      if (reader.planes(row) != planes) continue;
      panels[next / kPanel] = panel;
      slots[row] = next++;
    }
  }
  weights.allocate(std::move(panels), {}, std::move(slots));

  pool.runRanges(rows, 2 * kPanel, [&](size_t first, size_t count, size_t) {
    std::vector<int8_t> levels(count * cols);
    std::vector<uint8_t> buffer(roundUp(cols, kChunk));
    reader.readLevels(levels.data(), first, count);
    for (size_t row = 0; row < count; ++row) {
      const size_t slot = weights.slotOf(first + row);
      const PackedPanel& panel = weights.panelOf(slot);
      // Where a code is the level in two's complement, both are zero.
      const int lowest = panel.bits <= kTableBits ? panel.table[0] : panel.lowest;
      std::transform(&levels[row * cols], &levels[row * cols] + cols, buffer.data(),
                     [lowest](int8_t level) { return static_cast<uint8_t>(level - lowest); });
      weights.setCodes(slot, buffer.data());
      panel.scales[slot % kPanel] = floatToSignedHalf(reader.scale(first + row));
    }
  });
}

void loadSaltRows(PackedWeights& weights, ThreadPool& pool, const File& file, size_t planes) {
  const size_t cols = weights.cols, rowBytes = saltRowBytes(planes, cols);
  const PackedPanel panel = ternaryPanel(planes, cols, kSaltBlockCols);
  weights.allocate(std::vector(ceilDiv(weights.rows, kPanel), panel), {});

  pool.runRanges(weights.rows, kPanel, [&](size_t first, size_t count, size_t) {
    std::vector<uint8_t> bytes(count * rowBytes);
    file.read(first * rowBytes, bytes.data(), bytes.size());
    SaltRow stored(planes, cols);
    std::vector<uint8_t> codes(roundUp(cols, kChunk));
    for (size_t row = first; row < first + count; ++row) {
      if (const auto problem = stored.decode(&bytes[(row - first) * rowBytes]))
        file.refuse("row " + std::to_string(row) + " " + *problem);
      // The planes shift the previous row's bits out of the code.
      for (size_t plane = 0; plane < planes; ++plane) {
        std::transform(
            codes.begin(), codes.end(), stored.codes(plane), codes.begin(),
            [](uint8_t code, uint8_t digit) { return static_cast<uint8_t>(code << 2 | ((digit - 1) & 3)); });
      }
      weights.setCodes(row, codes.data());
      storeColumn(weights.panelOf(row).scales, row, stored.scales().data(), stored.scales().size());
    }
  });
}

void loadBlocks(PackedWeights& weights, ThreadPool& pool, const BlockFile& file, const BlockGrid& grid) {
  const size_t cols = weights.cols, blocks = grid.blocks(cols), groups = grid.groups(cols);
  const PackedPanel format = panelFor(grid.levels, cols, grid.groupSize, grid.blockSize);
  const bool hasMultipliers = grid.minMultiplier != grid.maxMultiplier;
  weights.allocate(std::vector(ceilDiv(weights.rows, kPanel), format), {hasMultipliers, grid.hasOffsets()});

  pool.runRanges(weights.rows, kPanel, [&](size_t first, size_t count, size_t) {
    BlockRows stored = file.read(first, count);
    if (format.bits == 8) {
      const int8_t* levels = grid.levels.data();
      for (uint8_t& code : stored.codes) code = static_cast<uint8_t>(levels[code]);
    }
    if (cols % kChunk != 0) stored.codes.resize(count * cols + kChunk);
    const PackedPanel& panel = weights.panelOf(first);
    for (size_t row = 0; row < count; ++row) {
      weights.setCodes(first + row, &stored.codes[row * cols]);
      storeColumn(panel.scales, row, &stored.scales[row * blocks], blocks);
      if (hasMultipliers) storeColumn(panel.multipliers, row, &stored.multipliers[row * groups], groups);
      if (!grid.hasOffsets()) continue;
      storeColumn(panel.offsets, row, &stored.offsets[row * blocks], blocks);
      storeColumn(panel.offsetMultipliers, row, &stored.offsetMultipliers[row * groups], groups);
    }
  });
}

}  // namespace

bool isPackable(const TensorSource& tensor) {
  if (tensor.encoding != Encoding::kBlocks)
    return tensor.encoding == Encoding::kLadder || tensor.encoding == Encoding::kSaltRows;
  // f32 has 13 more bits than a scale, which a multiplier times a level must fit to be exact.
  const BlockGrid& grid = tensor.grid;
  const int largest = std::max(-grid.minMultiplier, grid.maxMultiplier) *
                      std::max<int>(-grid.levels.front(), grid.levels.back());
  return !grid.hasOffsets() || (largest <= 1 << 13 && grid.maxOffsetMultiplier <= INT8_MAX);
}

void loadPacked(PackedWeights& weights, ThreadPool& pool, const TensorSource& tensor,
                const MatrixShape& shape) {
  if (tensor.encoding == Encoding::kLadder) return loadLadder(weights, pool, LadderReader(tensor, shape));
  if (tensor.encoding == Encoding::kBlocks)
    return loadBlocks(weights, pool, BlockFile(tensor, shape), tensor.grid);
  loadSaltRows(weights, pool, File(tensor.position, File::Access::kRead, "tensor " + shape.name),
               tensor.planes);
}

}  // namespace tritium
