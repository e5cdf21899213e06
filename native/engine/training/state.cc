#include "training/state.h"

#include <algorithm>

#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

constexpr StateArray kArrays[] = {StateArray::kMasters, StateArray::kFirstMoments,
                                  StateArray::kSecondMoments};

std::string arrayName(StateArray array) {
  constexpr const char* kNames[] = {"masters", "m", "v"};
  return std::string("state array ") + kNames[static_cast<size_t>(array)];
}

}  // namespace

State::State(Arena& arena, ThreadPool& pool, size_t elements)
    : pool_(pool),
      elements_(elements),
      arrays_{arena.allocate<float>(elements), arena.allocate<float>(elements),
              arena.allocate<float>(elements)} {}

std::span<float> State::rangeValues(const StateRange& range) const {
  if (range.count == 0) return {};
  if (range.start > elements_ || range.count > elements_ - range.start) {
    throw Failure::input(range.position.path + ": its range runs past the " + std::to_string(elements_) +
                         " elements of " + arrayName(range.array) + "; use this model's own layout");
  }
  float* const starts[] = {arrays_.masters, arrays_.m, arrays_.v};
  return {starts[static_cast<size_t>(range.array)] + range.start, range.count};
}

void State::save(std::span<const StateRange> ranges) const {
  std::vector<std::span<float>> values;
  for (const StateRange& range : ranges) values.push_back(rangeValues(range));
  pool_.run(ranges.size(), [&](size_t index, size_t) {
    const File file(ranges[index].position, File::Access::kWrite, arrayName(ranges[index].array));
    file.write(0, values[index].data(), values[index].size_bytes());
  });
}

void State::checkCoverage(std::span<const StateRange> ranges) const {
  for (StateArray array : kArrays) {
    std::vector<const StateRange*> sorted;
    for (const StateRange& range : ranges) {
      if (range.array == array && !rangeValues(range).empty()) sorted.push_back(&range);
    }
    std::ranges::sort(sorted, {}, &StateRange::start);
    size_t covered = 0;
    bool contiguous = true;
    for (const StateRange* range : sorted) {
      contiguous &= range->start == covered;
      covered += range->count;
    }
    if (contiguous && covered == elements_) continue;
    throw Failure::input("the checkpoint does not hold each of the " + std::to_string(elements_) +
                         " elements of " + arrayName(array) +
                         " exactly once; use a checkpoint of this model");
  }
}

void State::restore(std::span<const StateRange> ranges) {
  constexpr size_t kPieceElements = size_t{1} << 17;
  for (const StateRange& range : ranges) {
    const File file(range.position, File::Access::kRead, arrayName(range.array));
    const std::span<float> values = rangeValues(range);
    pool_.runRanges(values.size(), kPieceElements, [&](size_t first, size_t count, size_t) {
      const std::span<float> piece = values.subspan(first, count);
      file.read(first * sizeof(float), piece.data(), piece.size_bytes());
      if (!allFinite(piece)) file.refuse("holds a non-finite value");
    });
  }
}

}  // namespace tritium
