#include "blocks/stock_layout.h"

#include <cstring>

namespace tritium {

StockPart::StockPart(const std::vector<StockField>& fields, size_t values, uint8_t base)
    : values_(values), base_(base) {
  constexpr size_t kWide = sizeof(uint64_t);
  for (const StockField& field : fields) {
    const bool isWide = (field.stride % kWide == 0 || field.bits == 8) && field.count % kWide == 0;
    const uint64_t mask = ((uint64_t{1} << field.bits) - 1) * 0x0101010101010101;
    for (size_t index = 0; index < field.count; index += isWide ? kWide : 1) {
      (isWide ? wide_ : narrow_)
          .push_back({field.first + index, field.byteOf(index), field.shiftOf(index), field.from, mask});
    }
  }
}

template <typename Word>
void StockPart::apply(const std::vector<Move>& moves, uint8_t* target, const uint8_t* packed, size_t blocks,
                      size_t blockBytes) const {
  const size_t values = values_;
  for (const Move move : moves) {
    for (size_t block = 0; block < blocks; ++block) {
      Word stored, value;
      std::memcpy(&stored, packed + block * blockBytes + move.byte, sizeof stored);
      std::memcpy(&value, target + block * values + move.value, sizeof value);
      value |= static_cast<Word>((stored >> move.shift & move.mask) << move.from);
      std::memcpy(target + block * values + move.value, &value, sizeof value);
    }
  }
}

void StockPart::unpack(uint8_t* target, const uint8_t* packed, size_t blocks, size_t blockBytes) const {
  apply<uint64_t>(wide_, target, packed, blocks, blockBytes);
  apply<uint8_t>(narrow_, target, packed, blocks, blockBytes);
  const uint8_t base = base_;
  const size_t count = base == 0 ? 0 : blocks * values_;
  for (size_t index = 0; index < count; ++index) target[index] += base;
}

}  // namespace tritium
