#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "ending.h"
#include "options.h"

namespace guard {

// Receives the guard's signals through a signalfd. Once this exists, none of them can kill the guard.
class Signals {
 public:
  explicit Signals(const Options& options);

  // Returns early on any signal, including SIGCHLD.
  void WaitUntil(int64_t mono_ms);
  // Returns whether a stop was requested by that time.
  bool WaitForStop(int64_t mono_ms);

  std::optional<Cause> stop() const { return stop_; }
  // SIGUSR1 or SIGUSR2, if one has come since the last call.
  std::optional<int> TakeWarning() { return std::exchange(warning_, std::nullopt); }

 private:
  bool in_job_;
  bool is_service_;
  int fd_;
  std::optional<Cause> stop_;
  std::optional<int> warning_;
};

}  // namespace guard
