#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/kernels.h"
#include "support/thread_pool.h"

namespace tritium {

// Returns the kernel tables that this CPU supports, fastest first.
std::vector<const Kernels*> availableKernels();

// The compute backend: one kernel table and the thread pool that runs it.
struct Processor {
  Processor(const std::string& instructionSet, size_t threads);

  // Calls `body(row)` for each row, in tasks large enough to be worth handing to another thread.
  template <typename Body>
  void forEachRow(size_t rows, size_t cols, Body body) {
    constexpr size_t kTaskElements = 8192;
    pool.runRanges(rows, std::max<size_t>(1, kTaskElements / cols), [&](size_t first, size_t count, size_t) {
      for (size_t row = first; row < first + count; ++row) body(row);
    });
  }

  const Kernels& kernels;
  ThreadPool pool;
};

}  // namespace tritium
