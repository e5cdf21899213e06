#pragma once

#include <atomic>
#include <cstdint>

#include "../system.h"

namespace guard {

// What the sampler has found, in memory that it shares with the guard. It outlasts a sampler that is killed.
struct Readings {
  using Number = std::atomic<int64_t>;
  static_assert(Number::is_always_lock_free);

  const int64_t began_ms = MonotonicMs();
  Number quiet_ms;  // How long the launch has written nothing.
  Number cpu_ms;
  Number peak_memory_bytes;
  Number peak_file_bytes;
  Number peak_gpu_memory_bytes;
  Number kernel_kills;
  Number kill_seen_ms;    // When that count last rose, or 0.
  Number victim_seen_ms;  // When it last rose just as one of the launch's processes went away, or 0.
};

}  // namespace guard
