// Holds a launch to its `stall` and `memory`, and says what it used.
//
// A separate process, the sampler, takes the readings. A hung disk or GPU driver then cannot delay the
// deadline.
#pragma once

#include <sys/types.h>

#include <optional>

#include "../ending.h"
#include "../options.h"
#include "kernel_kills.h"
#include "readings.h"

namespace guard {

class Watcher {
 public:
  // The sampler starts a moment later, so that the shortest launches do not pay for it. A guard that is about
  // to have busy threads cannot fork safely then, and must start it `at_once`. Failures throw
  // std::system_error.
  Watcher(const Options& options, bool at_once);
  ~Watcher();
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  // Starts the sampler, or replaces one that has died. Call at `start_ms`, and about once a second.
  void KeepSampling();
  int64_t start_ms() const { return start_ms_; }
  void RestartStallTimer() { readings_->quiet_ms = 0; }

  bool HasStalled() const { return readings_->quiet_ms >= options_.stall_ms.value_or(kNever); }
  bool IsOverMemory() const { return readings_->peak_memory_bytes > options_.memory_bytes.value_or(kNever); }
  // Whether the launch is so far over its limit that it gets no time to save.
  bool IsFarOverMemory() const;

  // Adds the launch's usage, and whether it ran out of memory. Call once all its processes have been reaped.
  void Complete(Ending& ending) const;
  pid_t pid() const { return pid_; }

 private:
  void StartSampler();
  bool RanOutOfMemory(const Ending& ending) const;

  const Options& options_;
  const KernelKills kills_;
  Readings* readings_;
  int64_t start_ms_;  // kNever once the first sampler has started.
  pid_t pid_ = -1;    // Negative while there is no sampler.
  bool reads_gpus_ = true;
};

}  // namespace guard
