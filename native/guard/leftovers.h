// Decides how long to wait for the processes that a successful command left in the background.
//
// A process counts as a helper, which can be killed without harm to the outputs, only on positive evidence.
// Any other process may still be writing. It is waited for, and if it must be killed, the outputs are in
// doubt.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "crashes.h"
#include "processes.h"

namespace guard {

// Files by device and inode.
using Files = std::set<std::pair<dev_t, ino_t>>;

class Leftovers {
 public:
  enum class Verdict { kWait, kOnlyHelpers, kGiveUp };

  // `available_ms` is how long the launch may still run.
  Leftovers(const std::vector<std::string>& outputs, int64_t available_ms, Crashes& crashes);

  Verdict Scan(const std::vector<Process>& trees);

  // As of the last scan: the programs that may have had more to write.
  const std::set<std::string>& unfinished() const { return unfinished_; }
  bool is_output_missing() const { return is_output_missing_; }

 private:
  void SampleCpu(int64_t cpu_ms, int64_t now_ms);
  bool HaveLoopsIterated(const Process& tree);

  std::vector<std::string> outputs_;
  Crashes& crashes_;
  int64_t server_idle_ms_;
  int64_t began_ms_;
  int64_t changed_ms_;  // When an output last changed.
  int64_t busy_ms_;     // When a server or an unknown process last used the CPU.
  int64_t unknown_ms_;  // When an unknown process was last seen.
  int64_t sampled_ms_;
  std::optional<int64_t> sampled_cpu_ms_;
  std::optional<size_t> fingerprint_;
  Files helper_logs_;  // Kept between scans, since a loop may start its monitor anew for each line.
  std::map<pid_t, pid_t> first_sleeps_;  // Each loop's first `sleep` after all other work ended.
  bool had_other_writer_ = false;        // The previous scan found an unknown process or an endless loop.
  bool has_server_written_ = false;
  bool is_output_missing_ = false;
  std::set<std::string> unfinished_;
};

}  // namespace guard
