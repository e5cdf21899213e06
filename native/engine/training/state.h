#pragma once

#include <span>

#include "kernels/kernels.h"
#include "support/arena.h"
#include "support/file.h"
#include "support/thread_pool.h"

namespace tritium {

enum class StateArray { kMasters, kFirstMoments, kSecondMoments };

// A run of one state array, and where a checkpoint keeps it.
struct StateRange {
  FilePosition position;
  StateArray array;
  size_t start;
  size_t count;
};

// What a checkpoint holds: masters and moments, each one array of all that trains.
class State {
 public:
  State(Arena& arena, ThreadPool& pool, size_t elements);

  AdamState at(size_t element) const {
    return {arrays_.masters + element, arrays_.m + element, arrays_.v + element};
  }

  void save(std::span<const StateRange> ranges) const;
  // Refuses ranges that do not cover each array exactly once.
  void checkCoverage(std::span<const StateRange> ranges) const;
  void restore(std::span<const StateRange> ranges);

 private:
  std::span<float> valuesOf(const StateRange& range) const;

  ThreadPool& pool_;
  size_t elements_;
  AdamState arrays_;
};

}  // namespace tritium
