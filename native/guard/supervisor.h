#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "options.h"

namespace guard {

enum class Cause { kExit, kDeadline, kStopped, kUnneeded };

struct Ending {
  Cause cause = Cause::kExit;
  std::optional<int> code;
  std::optional<int> signal;

  bool succeeded() const { return cause == Cause::kExit && code == 0; }
};

int64_t MonotonicMs();

// Runs commands one after another under one deadline.
class Supervisor {
 public:
  explicit Supervisor(const Options& options);

  // Returns once the command and all that it started are gone.
  Ending Run(const std::vector<std::string>& command);

  // Slurm signals a job's processes one after another, so the command may exit before the guard hears.
  bool StopFollows();

 private:
  void Terminate();
  std::optional<Cause> ReasonToStop();
  bool Reap(pid_t command, Ending& ending);
  void WaitUntil(std::optional<int64_t> mono_ms);
  void EndTree(pid_t command, Ending& ending);

  int64_t grace_ms_;
  std::optional<std::string> job_;
  std::optional<std::string> stop_request_;
  std::optional<int64_t> terminate_at_ms_;
  std::optional<int64_t> kill_at_ms_;
  int signals_ = -1;
  int need_lock_ = -1;
  bool stop_requested_ = false;
};

}  // namespace guard
