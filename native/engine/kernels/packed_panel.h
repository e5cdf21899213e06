// The layout of a fixed model's quantised weights in memory, at 2 to 8 bits each.
#pragma once

#include "kernels/kernels.h"

namespace tritium {

// A word holds a field of four consecutive columns in each of its bytes, the first column lowest.
constexpr size_t kQuad = 4;
// A row's codes for this many columns fill one word for each bit of a code.
constexpr size_t kChunk = 32;

// Codes of up to this many bits are indices into a table of levels.
constexpr size_t kTableBits = 4;
constexpr size_t kTableLevels = 1 << kTableBits;

// `width` bits of each code of a chunk, from the code's bit `from` on. They fill `width` words from
// `firstWord` on: each byte holds the fields of 8 / width consecutive quads, the first lowest.
struct CodeField {
  size_t width;
  size_t from;
  size_t firstWord;

  // Always inlined, or the linker might keep a copy compiled for an instruction set that this CPU lacks.
  [[gnu::always_inline]] constexpr size_t word(size_t quad) const { return firstWord + quad * width / 8; }
  [[gnu::always_inline]] constexpr size_t shift(size_t quad) const { return quad * width % 8; }
  [[gnu::always_inline]] constexpr uint32_t mask() const { return ((1u << width) - 1) * 0x01010101u; }
};

// A code is split into an upper field of 2, 4 or 8 bits, and a lower field with the rest, which may be empty.
[[gnu::always_inline]] constexpr CodeField upperField(size_t bits) {
  const size_t width = bits == 8 ? 8 : bits >= 4 ? 4 : 2;
  return {width, bits - width, 0};
}
[[gnu::always_inline]] constexpr CodeField lowerField(size_t bits) {
  return {upperField(bits).from, 0, upperField(bits).width};
}

// kPanel rows of a matrix. Each weight is the sum over the planes, in order, of
//   (scale[block] * multiplier[group]) * level - offset[block] * offsetMultiplier[group]
// Several planes must be ternary. With offsets, the first product must be exact in f32.
struct PackedPanel {
  size_t cols;
  size_t bits;  // 2 to 6, or 8
  size_t planes = 1;
  // A ternary code has each plane's trit in two's complement, the first plane highest. Such a panel has no
  // multipliers or offsets.
  bool isTernary = false;
  // Any other code's level is table[code] up to kTableBits, lowest + code above that, and the code as int8 at
  // 8 bits.
  int8_t table[kTableLevels] = {};
  int8_t lowest = 0;
  size_t groupSize;                     // a multiple of kLanes
  size_t blockSize;                     // a multiple of groupSize
  uint32_t* words = nullptr;            // [chunks][bits][kPanel]
  uint16_t* scales = nullptr;           // [blocks][planes][kPanel], f16
  int8_t* multipliers = nullptr;        // [groups][kPanel], or null for ones
  uint16_t* offsets = nullptr;          // [blocks][kPanel], f16, or null for none
  int8_t* offsetMultipliers = nullptr;  // [groups][kPanel], with the offsets
};

// Returns one weight. This defines the values that the kernels compute.
float packedWeight(const PackedPanel& panel, size_t row, size_t col);

}  // namespace tritium
