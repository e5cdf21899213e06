#include "kernels/packed_panel.h"

#include "support/numbers.h"

namespace tritium {
namespace {

int levelAt(const PackedPanel& panel, size_t plane, size_t row, size_t col) {
  const uint32_t* words = panel.words + col / kChunk * panel.bits * kPanel + row;
  const size_t quad = col % kChunk / kQuad;
  uint32_t codes = 0;
  for (const CodeField field : {upperField(panel.bits), lowerField(panel.bits)}) {
    if (field.width == 0) continue;
    codes |= (words[field.word(quad) * kPanel] >> field.shift(quad) & field.mask()) << field.from;
  }
  const auto code = static_cast<uint8_t>(codes >> 8 * (col % kQuad));
  if (panel.isTernary) return static_cast<int8_t>(code << (8 - panel.bits + 2 * plane)) >> 6;
  if (panel.bits <= kTableBits) return panel.table[code];
  return panel.bits < 8 ? panel.lowest + code : static_cast<int8_t>(code);
}

}  // namespace

float packedWeight(const PackedPanel& panel, size_t row, size_t col) {
  const size_t block = col / panel.blockSize;
  const size_t group = col / panel.groupSize * kPanel + row;
  const float multiplier = panel.multipliers == nullptr ? 1 : panel.multipliers[group];
  const auto term = [&](size_t plane) {
    const float step = halfToFloat(panel.scales[(block * panel.planes + plane) * kPanel + row]) * multiplier;
    return step * static_cast<float>(levelAt(panel, plane, row, col));
  };
  float weight = term(0);
  for (size_t plane = 1; plane < panel.planes; ++plane) weight += term(plane);
  if (panel.offsets == nullptr) return weight;
  return weight - halfToFloat(panel.offsets[block * kPanel + row]) * panel.offsetMultipliers[group];
}

}  // namespace tritium
