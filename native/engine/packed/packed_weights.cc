#include "packed/packed_weights.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/numbers.h"

namespace tritium {
namespace {

// Packs codes[cols] into the words of one row.
template <size_t Bits>
void packRow(uint32_t* words, const uint8_t* codes, size_t cols) {
  for (size_t col = 0; col < cols; col += kChunk, words += Bits * kPanel) {
    uint32_t packed[Bits] = {};
    for (size_t quad = 0; quad < kChunk / kQuad; ++quad) {
      uint32_t bytes;
      std::memcpy(&bytes, codes + col + quad * kQuad, sizeof bytes);
      const auto insert = [&](CodeField field) {
        packed[field.word(quad)] |= (bytes >> field.from & field.mask()) << field.shift(quad);
      };
      insert(upperField(Bits));
      if constexpr (lowerField(Bits).width > 0) insert(lowerField(Bits));
    }
    for (size_t word = 0; word < Bits; ++word) words[word * kPanel] = packed[word];
  }
}

// Gives the panels consecutive parts of one array, so that reading ahead leads from each into the next.
template <typename Element, typename Count>
void shareOut(Arena& arena, std::vector<PackedPanel>& panels, Element* PackedPanel::*array, Count perRow) {
  size_t total = 0;
  for (const PackedPanel& panel : panels) total += perRow(panel) * kPanel;
  Element* next = arena.allocate<Element>(total);
  for (PackedPanel& panel : panels) panel.*array = std::exchange(next, next + perRow(panel) * kPanel);
}

}  // namespace

void PackedWeights::allocate(std::vector<PackedPanel> panels, Extras extras, std::vector<uint32_t> slots) {
  panels_ = std::move(panels);
  slots_ = std::move(slots);
  const auto words = [this](const PackedPanel& panel) { return ceilDiv(cols, kChunk) * panel.bits; };
  const auto blocks = [this](const PackedPanel& panel) {
    return ceilDiv(cols, panel.blockSize) * panel.planes;
  };
  const auto groups = [this](const PackedPanel& panel) { return ceilDiv(cols, panel.groupSize); };
  shareOut(arena_, panels_, &PackedPanel::words, words);
  shareOut(arena_, panels_, &PackedPanel::scales, blocks);
  if (extras.multipliers) shareOut(arena_, panels_, &PackedPanel::multipliers, groups);
  if (!extras.offsets) return;
  shareOut(arena_, panels_, &PackedPanel::offsets, blocks);
  shareOut(arena_, panels_, &PackedPanel::offsetMultipliers, groups);
}

void PackedWeights::setCodes(size_t slot, const uint8_t* codes) const {
  constexpr decltype(&packRow<2>) kByBits[] = {packRow<2>, packRow<3>, packRow<4>, packRow<5>,
                                               packRow<6>, nullptr,    packRow<8>};
  const PackedPanel& panel = panelOf(slot);
  kByBits[panel.bits - 2](panel.words + slot % kPanel, codes, cols);
}

void PackedWeights::restoreRowOrder(float* values) const {
  const std::vector<float> bySlot(values, values + slots_.size());
  for (size_t row = 0; row < slots_.size(); ++row) values[row] = bySlot[slots_[row]];
}

const float* PackedWeights::transposedPanel(const Kernels& kernels, float* scratch, size_t slot, size_t col,
                                            size_t count) const {
  kernels.expandPacked(scratch, panelOf(slot), col, count);
  return scratch;
}

void PackedWeights::dequantise(const Kernels&, float* panel, size_t row, size_t col, size_t count) const {
  for (size_t i = 0; i < count; ++i) {
    const size_t slot = slotOf(row + i);
    for (size_t j = 0; j < std::min(kPanel, cols - col); ++j)
      panel[i * kPanel + j] = packedWeight(panelOf(slot), slot % kPanel, col + j);
  }
}

}  // namespace tritium
