#include "model/salt_rows.h"

#include <algorithm>
#include <cstring>

#include "support/numbers.h"

namespace tritium {
namespace {

constexpr size_t kBlockCols = 256;
constexpr uint8_t kVersion = 1;
constexpr uint8_t kFourZeroTrits = 0x55;

struct [[gnu::packed]] Header {
  char magic[4];
  uint8_t version;
  uint8_t planes;
  uint32_t cols;
};

struct [[gnu::packed]] Block {
  uint8_t codes[kBlockCols / 4];
  uint16_t scale;

  // Elements are packed in runs of 32, which use 32 consecutive bytes at one bit offset.
  static constexpr size_t kRun = 32;
  static size_t byteOffset(size_t run) { return kRun * (run / 4); }
  static unsigned bitShift(size_t run) { return 2 * (run % 4); }
};

Block encodeBlock(std::span<const int8_t> trits, float scale) {
  int8_t padded[kBlockCols] = {};
  std::ranges::copy(trits, padded);
  Block block{.codes = {}, .scale = floatToHalf(scale)};
  for (size_t run = 0; run < kBlockCols / Block::kRun; ++run) {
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

void addBlock(std::span<float> weights, const Block& block) {
  const float scale = halfToFloat(block.scale);
  for (size_t run = 0; run * Block::kRun < weights.size(); ++run) {
    const size_t count = std::min(Block::kRun, weights.size() - run * Block::kRun);
    for (size_t i = 0; i < count; ++i) {
      const int code = block.codes[Block::byteOffset(run) + i] >> Block::bitShift(run) & 3;
      weights[run * Block::kRun + i] += scale * static_cast<float>(code - 1);
    }
  }
}

std::string mismatch(const char* field, size_t found, size_t expected) {
  return "declares " + std::string(field) + " " + std::to_string(found) + ", not " + std::to_string(expected);
}

}  // namespace

size_t saltRowBytes(size_t planes, size_t cols) {
  return sizeof(Header) + planes * ceilDiv(cols, kBlockCols) * sizeof(Block);
}

void encodeSaltRow(uint8_t* bytes, const QuantisedRow& row) {
  const Header header{
      {'T', 'S', 'L', 'T'}, kVersion, static_cast<uint8_t>(row.planes()), static_cast<uint32_t>(row.cols())};
  std::memcpy(bytes, &header, sizeof header);
  bytes += sizeof header;
  for (size_t plane = 0; plane < row.planes(); ++plane) {
    for (size_t col = 0; col < row.cols(); col += kBlockCols, bytes += sizeof(Block)) {
      const size_t count = std::min(kBlockCols, row.cols() - col);
      const Block block = encodeBlock(row.trits(plane).subspan(col, count), row.scales()[plane]);
      std::memcpy(bytes, &block, sizeof block);
    }
  }
}

std::optional<std::string> decodeSaltRow(std::span<float> weights, const uint8_t* bytes, size_t planes) {
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  bytes += sizeof header;
  if (std::memcmp(header.magic, "TSLT", sizeof header.magic) != 0) return "lacks the magic TSLT";
  if (header.version != kVersion) return mismatch("version", header.version, kVersion);
  if (header.planes != planes) return mismatch("plane count", header.planes, planes);
  if (header.cols != weights.size()) return mismatch("column count", header.cols, weights.size());

  std::ranges::fill(weights, 0.0f);
  for (size_t plane = 0; plane < planes; ++plane) {
    for (size_t col = 0; col < weights.size(); col += kBlockCols, bytes += sizeof(Block)) {
      Block block;
      std::memcpy(&block, bytes, sizeof block);
      if (hasInvalidCode(block)) return "holds the invalid trit code 3";
      addBlock(weights.subspan(col, std::min(kBlockCols, weights.size() - col)), block);
    }
  }
  return std::nullopt;
}

}  // namespace tritium
