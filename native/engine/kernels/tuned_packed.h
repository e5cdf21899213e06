// Vectorised kernels for packed weights, with one row to a lane. A strip of columns is unpacked to a byte for
// each level, which stays in cache, and each weight is then rebuilt exactly in a register.
#pragma once

#include "kernels/packed_panel.h"
#include "kernels/tuned_blocks.h"

namespace tritium {
namespace {

// A pass over the columns covers this many vectors of rows, which hides the latency of each one's sum.
constexpr size_t kPassVectors = kWidth == 16 ? 3 : 6;
constexpr size_t kCacheLineBytes = 64;
constexpr size_t kStripCols = 3 * kChunk;
constexpr size_t kScalePrefetchBytes = 512;

template <typename Body>
[[gnu::always_inline]] inline void forPassVectors(Body body) {
#pragma GCC unroll 6
  for (size_t v = 0; v < kPassVectors; ++v) body(v);
}

// Asks for `count` elements that lie some way after `start`. They may be past the end of the array.
template <typename Element>
[[gnu::always_inline]] inline void prefetchAhead(const Element* start, size_t count, size_t distance) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(start) + distance;
#pragma GCC unroll 24
  for (size_t offset = 0; offset < count * sizeof(Element); offset += kCacheLineBytes)
    __builtin_prefetch(reinterpret_cast<const void*>(address + offset));
}

inline FloatVec widenScales(const uint16_t* halves) {
#if defined(TRITIUM_AVX512)
  return _mm512_maskz_cvtph_ps(firstLanes(kWidth),
                               _mm256_loadu_si256(reinterpret_cast<const __m256i*>(halves)));
#elif defined(TRITIUM_AVX2)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
#else
  float values[kWidth];
  widenHalves(values, halves, kWidth, HalfFormat::kF16);
  return FullAccess{}.load(values);
#endif
}

// Replaces each byte, which is below kTableLevels, with that entry of the table.
inline UintVec lookUpBytes(const int8_t* table, UintVec indices) {
#if defined(TRITIUM_AVX512) || defined(TRITIUM_AVX2)
  // AVX-512F has no byte shuffle, so it takes AVX2's on each half.
  const __m256i entries =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  __m256i parts[kWidth / 8];
  __builtin_memcpy(parts, &indices, sizeof parts);
  for (__m256i& part : parts) part = _mm256_shuffle_epi8(entries, part);
  __builtin_memcpy(&indices, parts, sizeof parts);
  return indices;
#else
  using ByteVec = uint8_t __attribute__((vector_size(kTableLevels)));
  ByteVec entries;
  __builtin_memcpy(&entries, table, sizeof entries);
  ByteVec bytes = ByteVec(indices);
#if defined(__clang__)
  for (size_t index = 0; index < sizeof bytes; ++index) bytes[index] = entries[bytes[index]];
#else
  bytes = __builtin_shuffle(entries, bytes);
#endif
  return UintVec(bytes);
#endif
}

// Unpacks a chunk to levels[kChunk / kQuad][kPanel], a byte each. A ternary code moves to the top of its
// byte.
template <size_t Bits, bool IsTernary>
void unpackChunk(uint32_t* __restrict levels, const uint32_t* words, const PackedPanel& panel) {
  constexpr size_t kPlace = IsTernary ? 8 - Bits : 0;
  // Adding in excess-128 carries nothing from one byte into the next.
  const uint32_t lowestPlus128 = static_cast<uint32_t>(panel.lowest + 128) * 0x01010101u;
  for (size_t row = 0; row < kPanel; row += kWidth) {
#pragma GCC unroll 8
    for (size_t quad = 0; quad < kChunk / kQuad; ++quad) {
      const auto extract = [&](CodeField field) {
        UintVec bits;
        __builtin_memcpy(&bits, words + field.word(quad) * kPanel + row, sizeof bits);
        const size_t at = field.shift(quad), to = kPlace + field.from;
        return (at > to ? bits >> (at - to) : bits << (to - at)) & field.mask() << to;
      };
      UintVec bytes = extract(upperField(Bits));
      if constexpr (lowerField(Bits).width > 0) bytes |= extract(lowerField(Bits));
      if constexpr (!IsTernary && Bits <= kTableBits) {
        bytes = lookUpBytes(panel.table, bytes);
      } else if constexpr (!IsTernary && Bits < 8) {
        bytes = (bytes + lowestPlus128) ^ 0x80808080u;
      }
      __builtin_memcpy(levels + quad * kPanel + row, &bytes, sizeof bytes);
    }
  }
}

// Hides a pointer's value from the compiler, which then reloads through it and so has registers for the sums.
template <typename Element>
[[gnu::always_inline]] inline const Element* reloaded(const Element* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// The levels of up to kStripCols columns, from the start of the chunk that holds `col`.
class LevelStrip {
 public:
  LevelStrip(const PackedPanel& panel, size_t col, size_t limit)
      : first(col / kChunk * kChunk), end(limit < first + kStripCols ? limit : first + kStripCols) {
    using Unpack = decltype(&unpackChunk<2, true>);
    static constexpr Unpack kByPlanes[] = {unpackChunk<2, true>, unpackChunk<4, true>, unpackChunk<6, true>};
    static constexpr Unpack kByBits[] = {unpackChunk<2, false>, unpackChunk<3, false>, unpackChunk<4, false>,
                                         unpackChunk<5, false>, unpackChunk<6, false>, nullptr,
                                         unpackChunk<8, false>};
    const Unpack unpack = panel.isTernary ? kByPlanes[panel.planes - 1] : kByBits[panel.bits - 2];
    const uint32_t* words = panel.words + first / kChunk * panel.bits * kPanel;
    for (size_t at = 0; first + at < end; at += kChunk, words += panel.bits * kPanel)
      unpack(levels_ + kMargin + at / kQuad * kPanel, words, panel);
    following = words;
  }

  const uint32_t* quadAt(size_t col) const { return levels_ + kMargin + (col - first) / kQuad * kPanel; }

  // Returns one column's levels for a vector of rows, each in the top byte of a word, above other columns'.
  // An unaligned load puts them there, which is cheaper than a shuffle.
  [[gnu::always_inline]] static UintVec levelsOnTop(const uint32_t* quad, size_t byte) {
    UintVec words;
    __builtin_memcpy(&words, reinterpret_cast<const char*>(quad) - (3 - byte), sizeof words);
    return words;
  }

  const size_t first;
  const size_t end;
  // The packed words after this strip's.
  const uint32_t* following;

 private:
  // The unaligned loads begin before the first level.
  static constexpr size_t kMargin = kCacheLineBytes / sizeof(uint32_t);

  alignas(kCacheLineBytes) uint32_t levels_[kMargin + kStripCols / kQuad * kPanel];
};

enum class Grid { kTernary, kPlain, kWithOffsets };

// The steps and offsets of one group of columns after another, for all of a panel's rows.
template <Grid Kind, size_t Planes>
class GroupScales {
 public:
  GroupScales(const PackedPanel& panel, size_t col)
      : panel_(panel),
        next_(col / panel.groupSize),
        block_(col / panel.blockSize),
        end_(next_ * panel.groupSize) {}

  // The column after the current group.
  size_t end() const { return end_; }

  [[gnu::always_inline]] void advance() {
    // A level on top of a word is too large by a power of two. The step makes up for it, which is exact.
    constexpr float kLevelUnit = Kind == Grid::kTernary ? 0.5f : 0x1p-24f;
    if (end_ == (block_ + 1) * panel_.blockSize) ++block_;
    end_ += panel_.groupSize;
    const size_t group = next_++ * kPanel;
    const int8_t* multipliers = panel_.multipliers == nullptr ? nullptr : panel_.multipliers + group;
    for (size_t plane = 0; plane < Planes; ++plane)
      fill(steps[plane], panel_.scales + (block_ * Planes + plane) * kPanel, multipliers, kLevelUnit);
    if constexpr (Kind == Grid::kWithOffsets)
      fill(negatedOffsets, panel_.offsets + block_ * kPanel, panel_.offsetMultipliers + group, -1);
  }

  FloatVec steps[Planes][kPanel / kWidth] = {};
  FloatVec negatedOffsets[kPanel / kWidth] = {};

 private:
  [[gnu::always_inline]] static void fill(FloatVec* target, const uint16_t* halves, const int8_t* multipliers,
                                          float unit) {
    prefetchAhead(halves, kPanel, kScalePrefetchBytes);
    if (multipliers != nullptr) prefetchAhead(multipliers, kPanel, kScalePrefetchBytes);
    for (size_t row = 0; row < kPanel; row += kWidth) {
      const FloatVec scales = widenScales(halves + row) * unit;
      target[row / kWidth] = multipliers == nullptr ? scales : scales * widenBytes(multipliers + row);
    }
  }

  const PackedPanel& panel_;
  size_t next_;
  size_t block_;
  size_t end_;
};

// Calls `consume(column, vector, its weights)` for the columns from `col` to `end`, in order, which lie in
// one strip and one group, and for a pass's vectors from `firstVector` on. `col` is a multiple of kQuad.
template <Grid Kind, size_t Planes, typename Consume>
[[gnu::always_inline]] inline void forEachWeight(const LevelStrip& strip,
                                                 const GroupScales<Kind, Planes>& group, size_t col,
                                                 size_t end, size_t firstVector, size_t quadBytes,
                                                 Consume consume) {
  FloatVec steps[kPassVectors];
  forPassVectors([&](size_t v) { steps[v] = group.steps[0][firstVector + v]; });
  const uint32_t* quad = strip.quadAt(col) + firstVector * kWidth;
  const auto column = [&](size_t byte) __attribute__((always_inline)) {
    const auto* scales = reloaded(&group);
    forPassVectors([&](size_t v) __attribute__((always_inline)) {
      const UintVec top = LevelStrip::levelsOnTop(quad + v * kWidth, byte);
      const auto level = [top](size_t plane) {
        // As a float's sign and top exponent bit, a trit is -2, 0 or 2 without any conversion.
        if constexpr (Kind == Grid::kTernary) return FloatVec(top << 2 * plane & 0xc0000000u);
        return __builtin_convertvector(IntVec(top & 0xff000000u), FloatVec);
      };
      // The products in these multiply-adds are exact, so fusing them changes nothing.
      FloatVec weights = Kind == Grid::kWithOffsets
                             ? fmadd(steps[v], level(0), scales->negatedOffsets[firstVector + v])
                             : steps[v] * level(0);
#pragma GCC unroll 2
      for (size_t plane = 1; plane < Planes; ++plane)
        weights = fmadd(scales->steps[plane][firstVector + v], level(plane), weights);
      consume(col + byte, v, weights);
    });
  };
  // The next strip arrives from memory while this one is multiplied.
  size_t ahead = (col - strip.first) / kQuad * quadBytes;
  for (; col + kQuad <= end; col += kQuad, quad += kPanel, ahead += quadBytes) {
    prefetchAhead(strip.following, kPanel, ahead);
#pragma GCC unroll 4
    for (size_t byte = 0; byte < kQuad; ++byte) column(byte);
  }
  for (size_t byte = 0; col + byte < end; ++byte) column(byte);
}

// Calls `pass(firstVector, forEach)` for each run of the columns from `col` to `end` and each pass over the
// rows, where `forEach(consume)` is forEachWeight for them.
template <Grid Kind, size_t Planes, typename Pass>
void forEachPassOf(const PackedPanel& panel, size_t col, size_t end, Pass pass) {
  const size_t quadBytes = panel.bits * kPanel * kQuad / 8;
  GroupScales<Kind, Planes> group(panel, col);
  while (col < end) {
    const LevelStrip strip(panel, col, end);
    while (col < strip.end) {
      if (col >= group.end()) group.advance();
      const size_t stop = group.end() < strip.end ? group.end() : strip.end;
      for (size_t first = 0; first < kPanel / kWidth; first += kPassVectors) {
        pass(
            first, [&](auto consume) __attribute__((always_inline)) {
              forEachWeight(strip, group, col, stop, first, quadBytes, consume);
            });
      }
      col = stop;
    }
  }
}

template <typename Pass>
void forEachPass(const PackedPanel& panel, size_t col, size_t end, Pass pass) {
  if (panel.offsets != nullptr) return forEachPassOf<Grid::kWithOffsets, 1>(panel, col, end, pass);
  if (!panel.isTernary) return forEachPassOf<Grid::kPlain, 1>(panel, col, end, pass);
  if (panel.planes == 1) return forEachPassOf<Grid::kTernary, 1>(panel, col, end, pass);
  if (panel.planes == 2) return forEachPassOf<Grid::kTernary, 2>(panel, col, end, pass);
  forEachPassOf<Grid::kTernary, 3>(panel, col, end, pass);
}

// out[kPanel] = panel[kPanel x cols] * input[cols]
inline void multiplyPacked(float* out, const PackedPanel& panel, const float* input) {
  FloatVec totals[kPanel / kWidth] = {};
  forEachPass(
      panel, 0, panel.cols, [&totals, input ](size_t first, auto forEach) __attribute__((always_inline)) {
        FloatVec sums[kPassVectors];
        forPassVectors([&](size_t v) { sums[v] = totals[first + v]; });
        forEach([&](size_t col, size_t v, FloatVec weights) {
          sums[v] = fmadd(splat(input[col]), weights, sums[v]);
        });
        forPassVectors([&](size_t v) { totals[first + v] = sums[v]; });
      });
  __builtin_memcpy(out, totals, sizeof totals);
}

// out[count x kPanel] = the transpose of the panel's `count` columns from `start` on.
inline void expandPacked(float* out, const PackedPanel& panel, size_t start, size_t count) {
  forEachPass(
      panel, start, start + count, [=](size_t first, auto forEach) __attribute__((always_inline)) {
        forEach([=](size_t col, size_t v, FloatVec weights) {
          FullAccess{}.store(out + (col - start) * kPanel + (first + v) * kWidth, weights);
        });
      });
}

}  // namespace
}  // namespace tritium
