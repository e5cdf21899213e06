#include "crashes.h"

#include <signal.h>
#include <sys/wait.h>

#include <algorithm>

#include "programs.h"
#include "system.h"

namespace guard {
namespace {

// How long a process may take to exit after it was signalled or lost its parent.
constexpr int64_t kExitWindowMs = 20'000;
// A shell reports a child that a signal ended as 128 plus the signal.
constexpr int kShellSignalBase = 128;

// A shell makes its background jobs ignore SIGQUIT. Their own workers inherit that.
bool IsJob(const Process& process) {
  return process.Ignores(SIGQUIT) && (IsShell(process) || !IsWorker(process));
}

bool IsHelper(const Process& process) {
  return IsMonitor(process) || IsEndlessLoop(process) || IsLibraryService(process) ||
         (IsLauncher(process) && std::ranges::all_of(process.children, IsHelper));
}

}  // namespace

int EndingSignal(int status) {
  return WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - kShellSignalBase;
}

bool IsStopSignal(int signal) { return signal == SIGTERM || signal == SIGINT || signal == SIGHUP; }

// A shell's script is its last argument.
Crashes::Crashes(const std::vector<std::string>& command)
    : command_kills_(command.back().find("kill ") != std::string::npos) {}

Crashes::Observed& Crashes::Find(const Process& process) {
  const Observed first{MonotonicMs(), IsHelper(process), IsJob(process)};
  return children_.try_emplace({process.pid, process.started_at}, first).first->second;
}

void Crashes::Observe(const Process& child, bool holds_output, bool changed_output) {
  const Observed now{0, IsHelper(child), IsJob(child)};
  Observed& seen = Find(child);
  seen.catches_sigterm |= child.Catches(SIGTERM);
  if (child.is_dying || child.CommandLine().empty()) return;
  seen.was_running = true;
  seen.is_helper = now.is_helper;
  seen.is_job = now.is_job;
  // A fork holds all that its parent had open.
  seen.is_writer |= changed_output || (holds_output && (seen.is_job || !child.is_fork));
}

void Crashes::NoteCommandExit() {
  for (auto& [id, seen] : children_) {
    seen.adopted_ms = MonotonicMs();
    seen.was_running = false;
  }
}

Crashes::Verdict Crashes::Judge(const Process& zombie, int status, bool was_signalled) {
  const Observed& seen = Find(zombie);
  const int signal = EndingSignal(status);
  if (status == 0 || signal == SIGPIPE || seen.is_helper) return Verdict::kHarmless;
  if (!was_signalled && MonotonicMs() - seen.adopted_ms > kExitWindowMs) return Verdict::kCrash;

  const bool was_asked = IsStopSignal(signal);
  if ((was_asked || signal == SIGKILL) && !seen.was_running) return Verdict::kHarmless;
  if (was_asked && (seen.catches_sigterm || !seen.is_writer)) return Verdict::kHarmless;
  if (seen.is_writer) return Verdict::kCrash;
  // A process that handles a signal may exit with any status.
  if (!seen.is_job || (WIFEXITED(status) && was_signalled)) return Verdict::kHarmless;
  return WIFEXITED(status) && (seen.catches_sigterm || command_kills_) ? Verdict::kInDoubt : Verdict::kCrash;
}

bool Crashes::IsEarlyCrash(const Process& zombie, int status, bool was_signalled) {
  const Observed seen = Find(zombie);
  children_.erase({zombie.pid, zombie.started_at});
  const int signal = EndingSignal(status);
  if (status == 0 || signal == SIGPIPE || signal == SIGKILL || IsStopSignal(signal)) return false;
  return seen.is_job && !seen.is_helper && !was_signalled;
}

}  // namespace guard
