#include "model/ladder_tensor.h"

#include <array>
#include <cstring>

#include "kernels/kernels.h"
#include "model/ladder.h"

namespace tritium {
namespace {

constexpr size_t kCodes = 243;

// The base-3 digits of each byte value, lowest first. The digits of level + top are the level's trits plus
// one. An entry is padded to a word, which is quicker to copy.
constexpr auto kDigits = [] {
  std::array<std::array<uint8_t, sizeof(uint64_t)>, kCodes> table{};
  for (size_t code = 0; code < kCodes; ++code) {
    for (size_t place = 0, rest = code; place < kTritsPerByte; ++place, rest /= 3)
      table[code][place] = rest % 3;
  }
  return table;
}();

// Returns each row's byte offset, followed by the tensor's size.
std::vector<size_t> rowOffsets(std::span<const uint8_t> planes, size_t cols, bool isStart) {
  std::vector<size_t> offsets{planes.size() * (1 + (isStart ? sizeof(float) : sizeof(uint16_t)))};
  offsets.reserve(planes.size() + 1);
  for (size_t count : planes) {
    offsets.push_back(offsets.back() + (isStart ? cols * sizeof(float) : ladderTritBytes(count, cols)));
  }
  return offsets;
}

void encodeTrits(uint8_t* bytes, const float* masters, size_t planes, size_t cols) {
  const float top = topLevel(planes);
  std::vector<uint8_t> digits(ladderTritBytes(planes, cols) * kTritsPerByte);
  for (size_t col = 0; col < cols; ++col) {
    const auto& levelDigits = kDigits[roundToLevel(masters[col], top) + static_cast<int>(top)];
    for (size_t plane = 0; plane < planes; ++plane)
      digits[plane * cols + col] = levelDigits[planes - 1 - plane];
  }
  for (size_t first = 0; first < digits.size(); first += kTritsPerByte) {
    uint8_t code = 0;
    for (size_t place = kTritsPerByte; place-- > 0;) code = 3 * code + digits[first + place];
    *bytes++ = code;
  }
}

}  // namespace

LadderReader::LadderReader(const TensorSource& source, const MatrixShape& shape)
    : file_(source.position, File::Access::kRead, "tensor " + shape.name),
      isStart_(source.encoding == Encoding::kLadderStart),
      cols_(shape.cols),
      planes_(shape.rows),
      scales_(shape.rows) {
  file_.read(0, planes_.data(), planes_.size());
  for (size_t row = 0; row < shape.rows; ++row) {
    if (planes(row) >= 1 && planes(row) <= kMaxLadderPlanes) continue;
    refuseRow(row, "declares " + std::to_string(planes(row)) + " planes, not 1 to 4");
  }
  offsets_ = rowOffsets(planes_, cols_, isStart_);
  if (!isStart_ && offsets_.back() != source.bytes) {
    file_.refuse("has " + std::to_string(source.bytes) + " bytes, but its planes need " +
                 std::to_string(offsets_.back()));
  }
  readScales();
}

void LadderReader::readScales() {
  const size_t rows = planes_.size();
  if (isStart_) {
    file_.read(rows, scales_.data(), rows * sizeof(float));
  } else {
    std::vector<uint16_t> halves(rows);
    file_.read(rows, halves.data(), rows * sizeof(uint16_t));
    std::ranges::transform(halves, scales_.begin(), halfToFloat);
  }
  for (size_t row = 0; row < rows; ++row) {
    const float value = scales_[row];
    if (!std::isfinite(value) || value < 0) refuseRow(row, "has a negative or non-finite scale");
    if (halfToFloat(floatToHalf(value)) != value) refuseRow(row, "has a scale that f16 does not hold");
  }
}

void LadderReader::readMasters(float* masters, size_t row) const {
  if (!isStart_) {
    std::vector<int8_t> levels(cols_);
    readLevels(levels.data(), row, 1);
    std::ranges::copy(levels, masters);
    return;
  }
  file_.read(offsets_[row], masters, cols_ * sizeof(float));
  const float bound = topLevel(planes(row)) + 0.5f;
  if (std::all_of(masters, masters + cols_, [bound](float master) { return std::abs(master) <= bound; }))
    return;
  refuseRow(row, "holds a master that is non-finite or beyond its planes");
}

void LadderReader::readLevels(int8_t* levels, size_t first, size_t count) const {
  const size_t cols = cols_;
  std::vector<uint8_t> bytes(offsets_[first + count] - offsets_[first]);
  file_.read(offsets_[first], bytes.data(), bytes.size());
  std::vector<uint8_t> buffer(kMaxLadderPlanes * cols + kTritsPerByte + sizeof kDigits[0]);
  uint8_t* const digits = buffer.data();
  for (size_t row = first; row < first + count; ++row, levels += cols) {
    const std::span<const uint8_t> codes(&bytes[offsets_[row] - offsets_[first]],
                                         offsets_[row + 1] - offsets_[row]);
    if (std::ranges::max(codes) >= kCodes) {
      const uint8_t invalid = *std::ranges::find_if(codes, [](uint8_t code) { return code >= kCodes; });
      refuseRow(row, "holds the invalid trit code " + std::to_string(invalid));
    }
    for (size_t index = 0; index < codes.size(); ++index)
      std::memcpy(digits + index * kTritsPerByte, &kDigits[codes[index]], sizeof kDigits[0]);
    const size_t rowPlanes = planes(row);
    for (size_t unused = rowPlanes * cols; unused < codes.size() * kTritsPerByte; ++unused) {
      if (digits[unused] != 0) refuseRow(row, "holds a trit past its end");
    }
    std::fill_n(levels, cols, 0);
    for (const uint8_t* trits = digits; trits < digits + rowPlanes * cols; trits += cols) {
      for (size_t col = 0; col < cols; ++col)
        levels[col] = static_cast<int8_t>(3 * levels[col] + trits[col] - 1);
    }
  }
}

void LadderReader::readWeights(float* weights, size_t row) const {
  readMasters(weights, row);
  const float top = topLevel(planes(row));
  for (size_t col = 0; col < cols_; ++col)
    weights[col] = scale(row) * static_cast<float>(roundToLevel(weights[col], top));
}

void LadderReader::refuseRow(size_t row, const std::string& problem) const {
  file_.refuse("row " + std::to_string(row) + " " + problem);
}

void writeLadder(ThreadPool& pool, const File& file, std::span<const uint8_t> planes, const float* scales,
                 const float* masters, size_t cols) {
  const size_t rows = planes.size();
  std::vector<uint16_t> halves(rows);
  std::transform(scales, scales + rows, halves.begin(), floatToHalf);
  file.write(0, planes.data(), rows);
  file.write(rows, halves.data(), rows * sizeof(uint16_t));

  const std::vector<size_t> offsets = rowOffsets(planes, cols, false);
  pool.runRanges(rows, kPanel, [&](size_t first, size_t count, size_t) {
    std::vector<uint8_t> bytes(offsets[first + count] - offsets[first]);
    for (size_t row = first; row < first + count; ++row) {
      encodeTrits(&bytes[offsets[row] - offsets[first]], masters + row * cols, planes[row], cols);
    }
    file.write(offsets[first], bytes.data(), bytes.size());
  });
}

}  // namespace tritium
