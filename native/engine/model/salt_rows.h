// The artifact's tensor type 169. A row is "TSLT", u8 version, u8 planes and u32 cols, then each plane's
// blocks. A block holds 256 codes of two bits (trit + 1) and an f16 scale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/quantiser.h"

namespace tritium {

constexpr size_t kSaltBlockCols = 256;

size_t saltRowBytes(size_t planes, size_t cols);

// Writes saltRowBytes() bytes. Scales are rounded to f16.
void encodeSaltRow(uint8_t* bytes, const QuantisedRow& row);

// One row's codes and scales.
class SaltRow {
 public:
  SaltRow(size_t planes, size_t cols);

  // Reads saltRowBytes() bytes. Returns a description of the problem if the row is invalid.
  std::optional<std::string> decode(const uint8_t* bytes);

  // Returns each column's trit + 1, up to the end of the last block.
  const uint8_t* codes(size_t plane) const { return &codes_[plane * blocks_ * kSaltBlockCols]; }
  // [blocks][planes], f16
  std::span<const uint16_t> scales() const { return scales_; }
  // weights[cols] = the sum over the planes of scale * trit.
  void copyWeights(float* weights) const;

 private:
  size_t planes_;
  size_t cols_;
  size_t blocks_;
  std::vector<uint8_t> codes_;
  std::vector<uint16_t> scales_;
};

}  // namespace tritium
