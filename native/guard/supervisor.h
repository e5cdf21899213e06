#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "crashes.h"
#include "ending.h"
#include "heartbeat.h"
#include "leftovers.h"
#include "options.h"
#include "processes.h"
#include "signals.h"
#include "watch/shell_jobs.h"
#include "watch/watcher.h"

namespace guard {

// Runs a launch's command and then its check, under one deadline and one heartbeat.
class Supervisor {
 public:
  // `isolate`, if any, runs in the process of each command before that starts.
  Supervisor(const Options& options, Signals& signals, std::function<void()> isolate);

  // Returns once every process that they started has exited.
  Ending Run();

 private:
  void RunCommand(const std::vector<std::string>& command);
  std::optional<Cause> Watch(int64_t until_ms);
  std::optional<Cause> ReasonToStop();
  std::optional<Cause> AwaitCommand(Crashes& crashes);
  std::optional<Cause> AwaitLeftovers(Crashes& crashes);
  bool SuspendHelpers(Leftovers& leftovers, const std::vector<Process>& trees) const;
  void PutInDoubt(const Leftovers& leftovers);
  void EndTree(std::optional<Cause> cause);
  bool Reap();
  bool ReapNotingCrashes(Crashes& crashes);
  void SetStatus(int status);
  bool HasResults() const { return !options_.outputs.empty() || !options_.check.empty(); }
  bool HasExited() const { return ending_.code || ending_.signal; }
  std::vector<Process> Tree() const { return Descendants(Helpers()); }
  std::set<pid_t> Helpers() const { return {heartbeat_.pid(), watcher_.pid()}; }

  const Options& options_;
  Signals& signals_;
  const std::function<void()> isolate_;
  Heartbeat heartbeat_;
  Watcher watcher_;
  ShellJobs shell_jobs_;
  int64_t terminate_at_ms_;
  int64_t stop_at_ms_;
  int need_lock_ = -1;
  pid_t command_ = 0;
  bool was_warned_ = false;
  bool is_out_of_time_ = false;  // A stop or the deadline ended the wait for background processes.
  Ending ending_;
};

}  // namespace guard
