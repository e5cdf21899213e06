#include "model/salt_rows.h"

#include <algorithm>
#include <cstring>

#include "support/numbers.h"

namespace tritium {
namespace {

constexpr uint8_t kVersion = 1;
constexpr uint8_t kFourZeroTrits = 0x55;

struct [[gnu::packed]] Header {
  char magic[4];
  uint8_t version;
  uint8_t planes;
  uint32_t cols;
};

struct [[gnu::packed]] Block {
  uint8_t codes[kSaltBlockCols / 4];
  uint16_t scale;

  // Elements are packed in runs of 32, which use 32 consecutive bytes at one bit offset.
  static constexpr size_t kRun = 32;
  static size_t byteOffset(size_t run) { return kRun * (run / 4); }
  static unsigned bitShift(size_t run) { return 2 * (run % 4); }
};

Block encodeBlock(std::span<const int8_t> trits, float scale) {
  int8_t padded[kSaltBlockCols] = {};
  std::ranges::copy(trits, padded);
  Block block{.codes = {}, .scale = floatToHalf(scale)};
  for (size_t run = 0; run < kSaltBlockCols / Block::kRun; ++run) {
    for (size_t i = 0; i < Block::kRun; ++i) {
      block.codes[Block::byteOffset(run) + i] |= (padded[run * Block::kRun + i] + 1) << Block::bitShift(run);
    }
  }
  return block;
}

bool hasInvalidCode(const Block& block) {
  uint8_t found = 0;
  for (uint8_t codes : block.codes) found |= codes & (codes >> 1) & kFourZeroTrits;
  return found != 0;
}

void decodeBlock(uint8_t* codes, const Block block) {
  for (size_t run = 0; run < kSaltBlockCols / Block::kRun; ++run) {
    for (size_t i = 0; i < Block::kRun; ++i)
      codes[run * Block::kRun + i] = block.codes[Block::byteOffset(run) + i] >> Block::bitShift(run) & 3;
  }
}

std::string mismatch(const char* field, size_t found, size_t expected) {
  return "declares " + std::string(field) + " " + std::to_string(found) + ", not " + std::to_string(expected);
}

}  // namespace

size_t saltRowBytes(size_t planes, size_t cols) {
  return sizeof(Header) + planes * ceilDiv(cols, kSaltBlockCols) * sizeof(Block);
}

void encodeSaltRow(uint8_t* bytes, const QuantisedRow& row) {
  const Header header{
      {'T', 'S', 'L', 'T'}, kVersion, static_cast<uint8_t>(row.planes()), static_cast<uint32_t>(row.cols())};
  std::memcpy(bytes, &header, sizeof header);
  bytes += sizeof header;
  for (size_t plane = 0; plane < row.planes(); ++plane) {
    for (size_t col = 0; col < row.cols(); col += kSaltBlockCols, bytes += sizeof(Block)) {
      const size_t count = std::min(kSaltBlockCols, row.cols() - col);
      const Block block = encodeBlock(row.trits(plane).subspan(col, count), row.scales()[plane]);
      std::memcpy(bytes, &block, sizeof block);
    }
  }
}

SaltRow::SaltRow(size_t planes, size_t cols)
    : planes_(planes),
      cols_(cols),
      blocks_(ceilDiv(cols, kSaltBlockCols)),
      codes_(planes * blocks_ * kSaltBlockCols),
      scales_(blocks_ * planes) {}

std::optional<std::string> SaltRow::decode(const uint8_t* bytes) {
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  bytes += sizeof header;
  if (std::memcmp(header.magic, "TSLT", sizeof header.magic) != 0) return "lacks the magic TSLT";
  if (header.version != kVersion) return mismatch("version", header.version, kVersion);
  if (header.planes != planes_) return mismatch("plane count", header.planes, planes_);
  if (header.cols != cols_) return mismatch("column count", header.cols, cols_);

  for (size_t plane = 0; plane < planes_; ++plane) {
    for (size_t index = 0; index < blocks_; ++index, bytes += sizeof(Block)) {
      Block block;
      std::memcpy(&block, bytes, sizeof block);
      if (hasInvalidCode(block)) return "holds the invalid trit code 3";
      decodeBlock(&codes_[(plane * blocks_ + index) * kSaltBlockCols], block);
      scales_[index * planes_ + plane] = block.scale;
    }
  }
  if (!std::ranges::all_of(scales_, isFiniteHalf)) return "holds a non-finite value";
  return std::nullopt;
}

void SaltRow::copyWeights(float* weights) const {
  std::fill_n(weights, cols_, 0.0f);
  for (size_t plane = 0; plane < planes_; ++plane) {
    const uint8_t* planeCodes = codes(plane);
    for (size_t first = 0; first < cols_; first += kSaltBlockCols) {
      const float scale = halfToFloat(scales_[first / kSaltBlockCols * planes_ + plane]);
      for (size_t col = first; col < std::min(first + kSaltBlockCols, cols_); ++col)
        weights[col] += scale * static_cast<float>(planeCodes[col] - 1);
    }
  }
}

}  // namespace tritium
