#include "blocks/block_file.h"

#include <algorithm>
#include <utility>

#include "support/failure.h"

namespace tritium {

BlockRows::BlockRows(const BlockGrid& grid, size_t rows, size_t cols, bool hasRemainders)
    : scales(rows * grid.blocks(cols)),
      offsets(grid.hasOffsets() ? scales.size() : 0),
      multipliers(rows * grid.groups(cols)),
      offsetMultipliers(grid.hasOffsets() ? multipliers.size() : 0),
      codes(rows * cols),
      remainders(hasRemainders ? codes.size() : 0) {}

void requireWholeGroups(const BlockGrid& grid, const MatrixShape& shape) {
  if (shape.cols % grid.groupSize == 0) return;
  throw Failure::input("tensor " + shape.name + " has " + std::to_string(shape.cols) +
                       " columns, which groups of " + std::to_string(grid.groupSize) +
                       " do not divide; use a grid with smaller groups");
}

BlockFile::BlockFile(const FilePosition& position, File::Access access, const MatrixShape& shape,
                     BlockGrid grid, bool hasRemainders)
    : file_(position, access, "tensor " + shape.name),
      grid_(std::move(grid)),
      rows_(shape.rows),
      cols_(shape.cols),
      hasRemainders_(hasRemainders) {
  requireWholeGroups(grid_, shape);
}

BlockFile::BlockFile(const TensorSource& tensor, const MatrixShape& shape)
    : BlockFile(tensor.position, File::Access::kRead, shape, tensor.grid, tensor.hasRemainders) {
  stock_ = tensor.stock;
  if (stock_ && (cols_ % grid_.blockSize != 0 || (stock_->pairedBy != 0 && rows_ % stock_->pairedBy != 0)))
    file_.refuse("does not consist of whole blocks and heads");
}

void BlockFile::readStock(BlockRows& rows, size_t first, size_t count) const {
  constexpr uint16_t kSign = 0x8000;
  const StockLayout& layout = *stock_;
  const size_t blocks = grid_.blocks(cols_), rowBytes = blocks * layout.blockBytes;
  const size_t head = std::max<size_t>(layout.pairedBy, 1);
  const size_t start = first / head * head;
  std::vector<uint8_t> bytes((roundUp(first + count, head) - start) * rowBytes);
  file_.read(start * rowBytes, bytes.data(), bytes.size());

  for (size_t row = 0; row < count; ++row) {
    const uint8_t* packed = &bytes[(layout.storedRow(first + row) - start) * rowBytes];
    const auto unpack = [&](const StockPart& part, auto& array) {
      auto* target = reinterpret_cast<uint8_t*>(&array[row * (array.size() / count)]);
      part.unpack(target, packed, blocks, layout.blockBytes);
    };
    const auto copyHalves = [&](uint16_t* target, size_t at, uint16_t flip) {
      for (size_t block = 0; block < blocks; ++block, at += layout.blockBytes)
        target[block] = static_cast<uint16_t>((packed[at] | packed[at + 1] << 8) ^ flip);
    };
    unpack(layout.codes, rows.codes);
    unpack(layout.multipliers, rows.multipliers);
    copyHalves(&rows.scales[row * blocks], layout.scaleAt, 0);
    if (!grid_.hasOffsets()) continue;
    unpack(layout.offsetMultipliers, rows.offsetMultipliers);
    copyHalves(&rows.offsets[row * blocks], layout.offsetAt, layout.addsOffset ? kSign : 0);
  }
}

// Calls `body(array, the file offset of row `first`)` for each array in the file.
template <typename Rows, typename Body>
void BlockFile::forEachArray(Rows& rows, size_t first, Body body) const {
  size_t start = 0;
  const auto visit = [&](auto& array, size_t width) {
    body(array, start + first * width * sizeof array[0]);
    start += rows_ * width * sizeof array[0];
  };
  visit(rows.scales, grid_.blocks(cols_));
  if (grid_.hasOffsets()) visit(rows.offsets, grid_.blocks(cols_));
  visit(rows.multipliers, grid_.groups(cols_));
  if (grid_.hasOffsets()) visit(rows.offsetMultipliers, grid_.groups(cols_));
  visit(rows.codes, cols_);
  if (hasRemainders_) visit(rows.remainders, cols_);
}

BlockRows BlockFile::read(size_t first, size_t count) const {
  BlockRows rows(grid_, count, cols_, hasRemainders_);
  if (stock_) {
    readStock(rows, first, count);
  } else {
    forEachArray(rows, first, [&](auto& array, size_t offset) {
      file_.read(offset, array.data(), array.size() * sizeof array[0]);
    });
  }

  const auto refuseAny = [&](const auto& array, auto isBad, const char* problem) {
    // Without an early exit the compiler vectorises this.
    uint8_t found = 0;
    for (const auto value : array) found |= isBad(value);
    if (found == 0) return;
    const size_t index = std::ranges::find_if(array, isBad) - array.begin();
    file_.refuse("row " + std::to_string(first + index / (array.size() / count)) + " has " + problem);
  };
  const auto isNonFinite = [](uint16_t half) { return !isFiniteHalf(half); };
  refuseAny(rows.scales, isNonFinite, "a non-finite scale");
  refuseAny(rows.offsets, isNonFinite, "a non-finite offset");
  refuseAny(
      rows.multipliers, [&](int value) { return value < grid_.minMultiplier || value > grid_.maxMultiplier; },
      "a multiplier outside its grid");
  refuseAny(
      rows.offsetMultipliers, [&](int value) { return value > grid_.maxOffsetMultiplier; },
      "an offset multiplier outside its grid");
  const auto lastCode = static_cast<uint8_t>(grid_.levels.size() - 1);
  refuseAny(
      rows.codes, [lastCode](uint8_t code) { return code > lastCode; }, "a code outside its grid");
  refuseAny(
      rows.remainders, [](int value) { return value < -kMaxRemainder; }, "a remainder beyond 127");
  return rows;
}

void BlockFile::readWeights(float* weights, size_t first, size_t count) const {
  const BlockRows rows = read(first, count);
  const size_t groups = grid_.groups(cols_);
  for (size_t group = 0; group < count * groups; ++group) {
    const size_t block = group / groups * grid_.blocks(cols_) + group % groups / grid_.groupsPerBlock();
    const float step = halfToFloat(rows.scales[block]) * rows.multipliers[group];
    const float offset =
        grid_.hasOffsets() ? halfToFloat(rows.offsets[block]) * rows.offsetMultipliers[group] : 0;
    for (size_t i = group * grid_.groupSize; i < (group + 1) * grid_.groupSize; ++i) {
      weights[i] = step * grid_.levels[rows.codes[i]] - offset;
    }
  }
}

void BlockFile::write(size_t first, const BlockRows& rows) const {
  forEachArray(rows, first, [&](const auto& array, size_t offset) {
    file_.write(offset, array.data(), array.size() * sizeof array[0]);
  });
}

void BlockFile::scatter(std::span<const size_t> indices, const BlockRows& rows) const {
  for (size_t row = 0; row < indices.size(); ++row) {
    forEachArray(rows, indices[row], [&](const auto& array, size_t offset) {
      const size_t width = array.size() / indices.size();
      file_.write(offset, &array[row * width], width * sizeof array[0]);
    });
  }
}

}  // namespace tritium
