// Ends a launch so that it can save. SIGTERM goes first to the *savers*: the topmost processes that handle
// it, other than shells and launchers with such a process beneath them. Workers and pipes are left running
// for the savers to use, and the shells above are suspended, so that they start no further command.
// No process gets SIGTERM twice.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "processes.h"

namespace guard {

class Stop {
 public:
  explicit Stop(std::optional<std::string> job) : job_(std::move(job)) {}

  // Signals the processes whose turn has come. Call it repeatedly as processes exit.
  void AskNext(const std::vector<Process>& trees);
  // Signals everything that is left, for when the grace is nearly over.
  void AskAll(const std::vector<Process>& trees);
  // Whether a signalled process has exited since the last call. Cheaper than a scan of /proc.
  bool HasProgressed();

 private:
  void AskSavers(const std::vector<const Process*>& savers);
  void AskWithCommands(const Process& process);
  void Terminate(const Process& process);
  bool WasAsked(const Process& process) const { return asked_.contains({process.pid, process.started_at}); }

  std::optional<std::string> job_;
  std::set<std::pair<pid_t, uint64_t>> asked_;
  std::vector<pid_t> awaited_;
  std::optional<int64_t> pipes_drained_at_ms_;
  std::optional<pid_t> scancel_;
};

// Passes a signal to the topmost processes that handle it, as above. Returns whether there was one.
bool PassOnWarning(const std::vector<Process>& trees, int signal, const std::optional<std::string>& job);

}  // namespace guard
