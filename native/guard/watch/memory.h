// Measures the memory of a process tree: its anonymous and shared pages that are in RAM, each counted once.
// Mapped files do not count, since the kernel can drop those pages whenever it needs them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "../processes.h"

namespace guard {

class MemoryMeter {
 public:
  // `list` returns the tree's processes. `limit_bytes` is kNever if there is no limit.
  MemoryMeter(std::function<std::vector<Process>()> list, int64_t limit_bytes)
      : list_(std::move(list)), limit_bytes_(limit_bytes) {}

  // The result is over the limit only if a measurement has shown that, and never by an estimate.
  int64_t Measure(const std::vector<Process>& processes);
  // The most that one process has been seen to have in mapped files.
  int64_t peak_file_bytes() const { return peak_file_bytes_; }

 private:
  int64_t MeasureShares(const std::vector<Process>& processes) const;

  const std::function<std::vector<Process>()> list_;
  const int64_t limit_bytes_;
  int64_t peak_file_bytes_ = 0;
  // Of the last measurement by shares: its result, the plain sum at that time, and its start and cost.
  int64_t shares_bytes_ = 0;
  int64_t summed_bytes_ = 0;
  int64_t measured_at_ms_ = 0;
  int64_t cost_ms_ = 0;
};

}  // namespace guard
