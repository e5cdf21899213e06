// Decides how long to wait for the processes that a successful command has left in the background. One may
// be writing an output, and may close the file between lines or rename it into place at the end. Another
// may be a dashboard that never ends. They are told apart by what they do.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "crashes.h"
#include "processes.h"

namespace guard {

using Files = std::set<std::pair<dev_t, ino_t>>;

class Leftovers {
 public:
  enum class Verdict {
    kWait,
    kHelpers,  // They can be ended, and the outputs are whole.
    kStalled,  // One has an output open for writing, but has long stopped writing.
    kEndless,  // They are still at work, and no deadline would ever end the wait.
  };

  // `available_ms` is how long the launch may still run, if it has a deadline.
  Leftovers(const std::vector<std::string>& outputs, std::optional<int64_t> available_ms, Crashes& crashes);

  Verdict Look(const std::vector<Process>& trees);

 private:
  Verdict Decide(bool only_monitors, bool is_open, bool is_missing) const;

  std::vector<std::string> outputs_;
  Crashes& crashes_;
  bool has_deadline_;
  int64_t quiet_ms_;
  int64_t began_ms_;
  int64_t changed_ms_;     // When an output last changed.
  int64_t busy_ms_;        // When a process last computed.
  int64_t logged_ms_ = 0;  // When a log in an output folder last changed.
  size_t logs_fingerprint_ = 0;
  int64_t longest_sleep_ms_ = 0;
  int64_t sampled_ms_;
  std::optional<int64_t> sampled_cpu_ms_;
  std::optional<size_t> fingerprint_;
  Files monitor_logs_;  // Remembered, since a loop may start its monitor anew for each line.
};

}  // namespace guard
