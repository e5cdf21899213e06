#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "crashes.h"
#include "ending.h"
#include "heartbeat.h"
#include "options.h"
#include "processes.h"
#include "signals.h"

namespace guard {

// Runs a launch's command and then its check, under one deadline and one heartbeat.
class Supervisor {
 public:
  Supervisor(const Options& options, Signals& signals);

  // Returns once all that they started is gone.
  Ending Run();

 private:
  void RunCommand(const std::vector<std::string>& command);
  std::optional<Cause> Watch(int64_t until_ms);
  std::optional<Cause> ReasonToStop();
  std::optional<Cause> AwaitLeftovers(const std::vector<std::string>& command);
  void EndTree();
  bool Reap();
  bool ReapLeftovers(Crashes& crashes);
  bool HasExited() const { return ending_.code || ending_.signal; }
  std::vector<Process> Tree() const { return Descendants(heartbeat_.pid()); }

  const Options& options_;
  Signals& signals_;
  Heartbeat heartbeat_;
  int64_t terminate_at_ms_;
  int64_t stop_at_ms_;
  int need_lock_ = -1;
  pid_t command_ = 0;
  bool was_warned_ = false;
  Ending ending_;
};

}  // namespace guard
