// The guard enforces one launch's deadline, with or without the daemon, and records how it ended.
// The descriptors that it inherits beyond the first three are locks: they are released when it exits.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <exception>

#include "isolation/isolation.h"
#include "isolation/jail.h"
#include "job.h"
#include "options.h"
#include "outputs.h"
#include "records.h"
#include "signals.h"
#include "supervisor.h"
#include "system.h"

namespace guard {
namespace {

// Slurm signals a job's processes one after another, so the command may exit before the guard is signalled.
constexpr int64_t kLateSignalMs = 250;
constexpr int64_t kSpaceRetryMs = 1000;

void KeepLocksFromCommands() {
  for (int fd = 3; fcntl(fd, F_SETFD, FD_CLOEXEC) == 0; fd++) {
  }
}

// A command that Slurm has told to stop has not finished, whatever its status.
void NoteEviction(const std::string& job, Signals& signals, Ending& ending) {
  const std::optional<bool> is_evicted =
      signals.WaitForStop(MonotonicMs() + kLateSignalMs) ? std::optional(true) : IsPreempted(job);
  if (is_evicted.value_or(false)) ending.cause = Cause::kStopped;
  ending.preemption_unknown = !is_evicted.has_value();
}

// Waits for disk space, so that finished work is not lost. Returns false at the deadline or a stop.
bool WaitForSpace(const Options& options, Signals& signals) {
  return MonotonicMs() < options.deadline_ms.value_or(kNever) &&
         !signals.WaitForStop(MonotonicMs() + kSpaceRetryMs);
}

// On a full disk, phase `sync` with status 0 tells the daemon to finish the sync later. A job's guard
// must wait itself, since the daemon cannot reach the cache of another machine.
void SyncOutputs(const Options& options, Signals& signals, Ending& ending) {
  try {
    for (const std::string& output : options.outputs) {
      bool is_synced = SyncOutput(output);
      for (; !is_synced && options.job; is_synced = SyncOutput(output)) {
        if (!WaitForSpace(options, signals)) throw std::system_error(ENOSPC, std::generic_category(), output);
      }
      if (!is_synced) ending.phase = "sync";
    }
  } catch (const std::system_error& error) {
    std::fprintf(stderr, "tritium: cannot sync %s\n", error.what());
    ending.phase = "sync";
    ending.code = error.code().value();
  }
}

// The prefix comes first, since root can no longer raise a limit or a priority inside the sandbox.
void WrapCommands(Options& options, const std::string& method) {
  std::vector<std::string> words = options.prefix;
  if (method != "none" && method != "landlock") {
    const std::vector<std::string> enter = EnterCommand(method, options.sandbox_file);
    words.insert(words.end(), enter.begin(), enter.end());
  }
  for (std::vector<std::string>* command : {&options.run, &options.check}) {
    if (!command->empty()) command->insert(command->begin(), words.begin(), words.end());
  }
}

Ending RefuseToRun(const Isolation& found) {
  std::fprintf(stderr, "tritium: this stage requires isolation, but %s\n", found.reason.value_or("").c_str());
  Ending ending;
  ending.code = kCannotIsolateStatus;
  ending.mono_ms = MonotonicMs() + 1;
  return ending;
}

Ending Supervise(const Options& options, Signals& signals, const std::string& method) {
  return Supervisor(options, signals,
                    method == "landlock" ? PrepareLandlock(options.sandbox_file, options.folder) : nullptr)
      .Run();
}

// Returns whether the launch succeeded.
bool Guard(Options options) {
  std::optional<JobStart> job;
  if (options.job) job = StartOfJob(options);
  if (job && job->allowance_ms) options.deadline_ms = job->mono_ms + *job->allowance_ms;
  Signals signals(options);
  Isolation isolation{options.isolation.value_or("none"), {}};
  const bool is_required = isolation.method == "required";
  if (is_required || isolation.method == "best") isolation = ProbeIsolation();
  if (job && options.isolation) job->isolation = isolation;
  WrapCommands(options, isolation.method);
  const Records records(options.folder);
  job ? records.WriteStart(*job) : records.WriteStart();
  records.ReserveExit();

  const bool is_refused = is_required && isolation.method != "namespaces";
  Ending ending = is_refused ? RefuseToRun(isolation) : Supervise(options, signals, isolation.method);
  // Outputs in doubt are not sealed in any case, and an eviction would have them made again.
  const bool is_in_doubt = ending.succeeded() && !ending.unfinished.empty();
  if (job && ending.cause == Cause::kExit && !is_in_doubt) NoteEviction(job->job, signals, ending);
  if (ending.succeeded()) SyncOutputs(options, signals, ending);
  while (!records.WriteExit(ending)) {
    if (!ending.succeeded() || !WaitForSpace(options, signals)) {
      throw std::system_error(ENOSPC, std::generic_category(), "exit.json");
    }
  }
  return ending.succeeded();
}

}  // namespace
}  // namespace guard

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() > 3 && arguments[0] == "--enter") {
    guard::Enter(arguments[1], arguments[2], {arguments.begin() + 3, arguments.end()});
  }
  if (!arguments.empty() && arguments[0] == "--jail")
    guard::RunInJail({arguments.begin() + 1, arguments.end()});
  guard::KeepLocksFromCommands();
  try {
    if (arguments.size() == 1 && arguments[0] == "--probe") {
      std::puts(guard::Json(guard::ProbeIsolation()).c_str());
      return 0;
    }
    const guard::Options options = guard::ParseOptions(arguments);
    // Slurm's accounting should show a job that did not succeed as failed.
    return guard::Guard(options) || !options.job ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tritium-guard: %s\n", error.what());
    return 1;
  }
}
