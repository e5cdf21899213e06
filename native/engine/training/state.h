#pragma once

#include <span>

#include "kernels/kernels.h"
#include "support/arena.h"
#include "support/file.h"
#include "support/thread_pool.h"

namespace tritium {

enum class StateArray { kMasters, kFirstMoments, kSecondMoments };

// A range of one state array, and its position in a checkpoint file.
struct StateRange {
  FilePosition position;
  StateArray array;
  size_t start;
  size_t count;
};

// The optimiser state that a checkpoint holds: masters, m and v, each one flat array over all parameters.
class State {
 public:
  State(Arena& arena, ThreadPool& pool, size_t elements);

  AdamState at(size_t element) const {
    return {arrays_.masters + element, arrays_.m + element, arrays_.v + element};
  }

  void save(std::span<const StateRange> ranges) const;
  // Throws unless the ranges cover each array exactly once.
  void checkCoverage(std::span<const StateRange> ranges) const;
  void restore(std::span<const StateRange> ranges);

 private:
  std::span<float> rangeValues(const StateRange& range) const;

  ThreadPool& pool_;
  size_t elements_;
  AdamState arrays_;
};

}  // namespace tritium
