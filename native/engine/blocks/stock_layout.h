// Reads llama.cpp's block types in place. TypeScript's formats/blocks/layouts.ts describes each one's bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tritium {

// `bits` bits of `count` of a block's values, from the value `first` and the byte `at` on. The first `stride`
// values take the low bits of that many bytes, the next `stride` values their next bits, and so on until
// those bytes are full. The bits are a value's from `from` on, and a byte's from `to` on.
struct StockField {
  size_t at;
  size_t bits;
  size_t stride;
  size_t from;
  size_t to;
  size_t first;
  size_t count;

  size_t byteOf(size_t index) const { return at + index / stride / (8 / bits) * stride + index % stride; }
  size_t shiftOf(size_t index) const { return to + index / stride % (8 / bits) * bits; }
};

// One part of a block, such as its codes.
class StockPart {
 public:
  // Each of a block's `values` is the sum of its fields and `base`, modulo 256. The fields must lie within
  // them.
  StockPart(const std::vector<StockField>& fields, size_t values, uint8_t base);

  // Unpacks `blocks` blocks of `blockBytes` each into target[blocks x values], which must be zeros.
  void unpack(uint8_t* target, const uint8_t* packed, size_t blocks, size_t blockBytes) const;

 private:
  // Moves a field's bits of one value, or of eight at once.
  struct Move {
    size_t value;
    size_t byte;
    size_t shift;
    size_t from;
    uint64_t mask;
  };

  template <typename Word>
  void apply(const std::vector<Move>& moves, uint8_t* target, const uint8_t* packed, size_t blocks,
             size_t blockBytes) const;

  size_t values_;
  uint8_t base_;
  std::vector<Move> wide_;
  std::vector<Move> narrow_;
};

struct StockLayout {
  size_t blockBytes;
  // The bytes at which a block's two f16s start.
  size_t scaleAt;
  size_t offsetAt;
  // The type adds its offset, where a grid subtracts it.
  bool addsOffset;
  StockPart codes;
  StockPart multipliers;
  StockPart offsetMultipliers;
  // The head size if the file interleaves the two halves of each head's rows, as llama.cpp's RoPE needs, or
  // 0.
  size_t pairedBy;

  size_t storedRow(size_t row) const {
    if (pairedBy == 0) return row;
    const size_t inHead = row % pairedBy, half = pairedBy / 2;
    return row - inHead + 2 * (inHead % half) + inHead / half;
  }
};

}  // namespace tritium
