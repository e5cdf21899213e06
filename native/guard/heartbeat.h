// The heartbeat is a synced record of when the launch was last alive. The guard guarantees that the launch
// lives at most `bound_ms` longer, so one that left no exit record is not charged for the downtime after it.
//
// A separate process writes the record. A hung disk then cannot delay the deadline, and the record stays true
// while the guard is frozen, or after it was killed and its processes were not.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "options.h"

namespace guard {

class Heartbeat {
 public:
  // Writes the first record, unless the daemon has. Failures throw std::system_error.
  explicit Heartbeat(const Options& options);
  ~Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

  // The time by which the launch must end unless another record is synced. Call at least once per period.
  int64_t ExpiryMs();
  int64_t period_ms() const { return bound_ms_ / 10; }
  pid_t pid() const { return pid_; }

 private:
  bool Write(int64_t mono_ms) const;
  void StartWriter();
  void EndWriter();
  [[noreturn]] void RunWriter(int channel, pid_t guard_pid) const;

  const Options& options_;
  const int64_t bound_ms_;
  std::string boot_;
  int file_ = -1;
  int channel_ = -1;  // The writer sends the time of each record that it has synced.
  pid_t pid_ = 0;
  int64_t last_beat_ms_ = 0;
  int64_t last_call_ms_ = 0;
};

}  // namespace guard
