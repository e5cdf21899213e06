#include "supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdio>

#include "job.h"
#include "programs.h"
#include "stop.h"
#include "system.h"

namespace guard {
namespace {

constexpr int64_t kNeedPollMs = 100;
// How often /proc is scanned during a wait, and how often signalled processes are polled.
constexpr int64_t kScanMs = 100;
constexpr int64_t kProgressPollMs = 5;
// A killed process takes a moment to exit, so SIGKILL comes this long before the deadline.
constexpr int64_t kKillMarginMs = 100;
// A stop this soon after the command's exit may be what caused that exit.
constexpr int64_t kLateStopMs = 1000;
// The wait for background processes ends this long before the deadline, so that the exit counts as in time.
constexpr int64_t kWaitMarginMs = 500;
// Processes that were spared get SIGTERM this long before SIGKILL, or a tenth of the grace if that is less.
constexpr int64_t kLastCallMs = 2000;

// Scanning takes at most a tenth of the time, however many files and processes there are.
int64_t NextScanMs(int64_t began_ms) { return began_ms + std::max(kScanMs, 10 * (MonotonicMs() - began_ms)); }

std::set<std::string> ProgramNames(const std::vector<Process>& trees) {
  std::set<std::string> names;
  ForEach(trees, [&](const Process& process) { names.insert(process.name); });
  return names;
}

std::string JoinNames(const std::set<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  return list;
}

}  // namespace

Supervisor::Supervisor(const Options& options, Signals& signals, std::function<void()> isolate)
    : options_(options),
      signals_(signals),
      isolate_(std::move(isolate)),
      heartbeat_(options),
      watcher_(options, isolate_ != nullptr),
      terminate_at_ms_(options.deadline_ms.value_or(kNever) - options.grace_ms),
      stop_at_ms_(options.stop_after_ms ? MonotonicMs() + *options.stop_after_ms : kNever) {
  Checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
  if (options.need_lock) {
    need_lock_ = Checked(open(options.need_lock->c_str(), O_RDWR | O_CLOEXEC), "open the need lock");
  }
}

std::optional<Cause> Supervisor::ReasonToStop() {
  if (signals_.stop()) return signals_.stop();
  if (MonotonicMs() >= terminate_at_ms_) return Cause::kDeadline;
  if (MonotonicMs() >= stop_at_ms_) return Cause::kStopped;
  // The heartbeat's bound does not grow with the grace, so this stop has only two periods.
  if (MonotonicMs() >= heartbeat_.ExpiryMs() - 2 * heartbeat_.period_ms()) return Cause::kLost;
  if (watcher_.IsOverMemory()) return Cause::kMemory;
  // Keeping the lock tells a daemon that arrives now not to count on this launch.
  if (need_lock_ >= 0 && flock(need_lock_, LOCK_EX | LOCK_NB) == 0) return Cause::kUnneeded;
  return {};
}

// Waits for a signal, at most until `until_ms` or until a stop may be due. Returns any reason to stop.
std::optional<Cause> Supervisor::Watch(int64_t until_ms) {
  const int64_t poll_ms = need_lock_ >= 0 ? kNeedPollMs : heartbeat_.period_ms() / 5;
  signals_.WaitUntil(
      std::min({until_ms, terminate_at_ms_, stop_at_ms_, watcher_.start_ms(), MonotonicMs() + poll_ms}));
  watcher_.KeepSampling();
  shell_jobs_.ReadReports();
  if (const auto warning = signals_.TakeWarning()) {
    was_warned_ |= PassOnWarning(Tree(), options_.warn_signal.value_or(*warning), options_.job);
  }
  return ReasonToStop();
}

void Supervisor::SetStatus(int status) {
  ending_.code = WIFEXITED(status) ? std::optional(WEXITSTATUS(status)) : std::nullopt;
  ending_.signal = WIFSIGNALED(status) ? std::optional(WTERMSIG(status)) : std::nullopt;
}

// Returns whether any descendant is left.
bool Supervisor::Reap() {
  int status = 0;
  pid_t reaped = 0;
  while ((reaped = waitpid(-1, &status, WNOHANG)) > 0) {
    if (reaped == command_ && !HasExited()) SetStatus(status);
  }
  return reaped == 0;
}

// Returns whether any descendant is left and none has crashed. A crash after the command's success becomes
// the launch's status.
bool Supervisor::ReapNotingCrashes(Crashes& crashes) {
  while (!ending_.crashed) {
    siginfo_t ended{};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
    if (ended.si_pid == 0) return true;
    const std::optional<Process> zombie = ReadProcess(ended.si_pid);
    int status = 0;
    waitpid(ended.si_pid, &status, 0);
    const bool was_signalled = shell_jobs_.TakeSignalled(ended.si_pid);
    if (ended.si_pid == command_ && !HasExited()) {
      SetStatus(status);
      crashes.NoteCommandExit();
    } else if (!zombie || !HasResults()) {
      continue;
    } else if (!HasExited()) {
      if (crashes.IsEarlyCrash(*zombie, status, was_signalled)) ending_.crashed_early = zombie->name;
    } else if (ending_.code == 0) {
      const Crashes::Verdict verdict = crashes.Judge(*zombie, status, was_signalled);
      if (verdict == Crashes::Verdict::kInDoubt) ending_.crashed_early = zombie->name;
      if (verdict != Crashes::Verdict::kCrash) continue;
      ending_.crashed = zombie->name;
      SetStatus(status);
    }
  }
  return false;
}

std::optional<Cause> Supervisor::AwaitCommand(Crashes& crashes) {
  // A stop outranks an exit seen with it: a shutdown may send the command the same SIGTERM as the guard.
  while (!HasExited()) {
    if (const auto stop = Watch(kNever)) return stop;
    for (const Process& child : Children(Helpers())) crashes.Observe(child, false, false);
    ReapNotingCrashes(crashes);
    // A command that has finished did not stall, and the wait for its background processes has its own rules.
    if (!HasExited() && watcher_.HasStalled()) return Cause::kStall;
  }
  return {};
}

// Suspends the endless loops, so that none starts another turn, and confirms that only helpers are left.
bool Supervisor::SuspendHelpers(Leftovers& leftovers, const std::vector<Process>& trees) const {
  const auto signal_loops = [&](int signal) {
    ForEach(trees, [&](const Process& process) {
      if (IsEndlessLoop(process)) process.Signal(signal);
    });
  };
  signal_loops(SIGSTOP);
  if (leftovers.Scan(Tree()) == Leftovers::Verdict::kOnlyHelpers) return true;
  signal_loops(SIGCONT);
  return false;
}

void Supervisor::PutInDoubt(const Leftovers& leftovers) {
  const std::set<std::string> names =
      leftovers.unfinished().empty() ? ProgramNames(Tree()) : leftovers.unfinished();
  ending_.unfinished.insert(names.begin(), names.end());
  // All of them may have exited since the last scan, unchecked.
  if (names.empty()) ending_.unfinished.insert("a process");
}

// Gives the processes that the command left in the background time to finish its outputs.
std::optional<Cause> Supervisor::AwaitLeftovers(Crashes& crashes) {
  const int64_t began_ms = MonotonicMs();
  const int64_t give_up_at_ms =
      std::min(terminate_at_ms_, options_.deadline_ms.value_or(kNever) - kWaitMarginMs);
  if (ReapNotingCrashes(crashes)) {
    for (const Process& child : Tree()) crashes.Observe(child, false, false);
  }
  // A pipe's reader or a resource tracker exits by itself, a moment after the command.
  const int64_t settled_at_ms = std::min(began_ms + kScanMs, give_up_at_ms);
  while (ReapNotingCrashes(crashes) && MonotonicMs() < settled_at_ms) signals_.WaitUntil(settled_at_ms);
  Leftovers leftovers(options_.outputs, give_up_at_ms - MonotonicMs(), crashes);
  for (int64_t scan_at_ms = 0; ending_.code == 0 && HasResults() && ReapNotingCrashes(crashes);) {
    if (const int64_t now_ms = MonotonicMs(); now_ms >= scan_at_ms) {
      const std::vector<Process> trees = Tree();
      const Leftovers::Verdict verdict = leftovers.Scan(trees);
      if (verdict == Leftovers::Verdict::kOnlyHelpers && SuspendHelpers(leftovers, trees)) break;
      if (verdict == Leftovers::Verdict::kGiveUp) {
        PutInDoubt(leftovers);
        break;
      }
      if (scan_at_ms == 0) {
        std::fprintf(
            stderr,
            "tritium: the command has exited; waiting until its background processes end or prove to be "
            "helpers: %s\n",
            JoinNames(ProgramNames(trees)).c_str());
      }
      scan_at_ms = NextScanMs(now_ms);
    }
    std::optional<Cause> stop = Watch(std::min(scan_at_ms, give_up_at_ms));
    if (!stop && MonotonicMs() >= give_up_at_ms) stop = Cause::kDeadline;
    if (!stop) continue;
    // The command has finished, so its outputs are held for the user rather than made again.
    const bool is_held =
        stop == Cause::kDeadline || (stop == Cause::kStopped && MonotonicMs() - began_ms >= kLateStopMs);
    if (!is_held || leftovers.is_output_missing()) return stop;
    is_out_of_time_ = true;
    PutInDoubt(leftovers);
    break;
  }
  // A shutdown may reach the process just before the guard.
  return ending_.crashed ? Watch(0) : std::nullopt;
}

void Supervisor::EndTree(std::optional<Cause> cause) {
  const int64_t grace_ms = options_.grace_ms;
  const int64_t last_ms = options_.deadline_ms.value_or(kNever) - std::min(kKillMarginMs, grace_ms / 4);
  const int64_t began_ms = MonotonicMs();
  Stop stop(options_.job);
  for (int64_t scan_at_ms = 0; Reap(); signals_.WaitUntil(MonotonicMs() + kProgressPollMs)) {
    const int64_t kill_at_ms =
        std::min({began_ms + grace_ms, last_ms, heartbeat_.ExpiryMs() - kKillMarginMs});
    const int64_t last_call_ms = kill_at_ms - std::min(kLastCallMs, (kill_at_ms - began_ms) / 10);
    const int64_t now_ms = MonotonicMs();
    if (stop.HasProgressed() || now_ms >= scan_at_ms) {
      now_ms < last_call_ms ? stop.AskNext(Tree()) : stop.AskAll(Tree());
      scan_at_ms = std::min(NextScanMs(now_ms), now_ms < last_call_ms ? last_call_ms : kNever);
    }
    if (now_ms >= kill_at_ms || (cause == Cause::kMemory && watcher_.IsFarOverMemory())) break;
  }
  // A process that cannot be killed keeps the guard, and so its locks, alive.
  for (int64_t pause_ms = 1; Reap(); pause_ms = std::min<int64_t>(2 * pause_ms, 500)) {
    ForEach(Tree(), [](const Process& process) { process.Signal(SIGKILL); });
    signals_.WaitUntil(MonotonicMs() + pause_ms);
  }
}

void Supervisor::RunCommand(const std::vector<std::string>& command) {
  ending_.code = ending_.signal = std::nullopt;
  watcher_.RestartStallTimer();
  std::optional<Cause> stop = Watch(0);
  if (options_.stop_request && ExistsNow(*options_.stop_request)) stop = Cause::kStopped;
  const auto prepare = [&] {
    if (HasResults()) shell_jobs_.Attach(command);
    if (isolate_) isolate_();
  };
  if (!stop) command_ = StartCommand(command, -1, prepare);
  Crashes crashes(command);
  if (!stop) stop = AwaitCommand(crashes);
  std::set<std::string> killed;
  if (!stop && !was_warned_) {
    stop = AwaitLeftovers(crashes);
    if (Reap()) killed = ProgramNames(Tree());
    shell_jobs_.ReadReports();
    if (shell_jobs_.failed()) ending_.crashed_early = shell_jobs_.failed();
  }
  // After a warning, an exit means "I have saved", whatever its status.
  if (!stop && was_warned_ && !is_out_of_time_) stop = Cause::kStopped;
  EndTree(stop);

  ending_.cause = stop.value_or(Cause::kExit);
  ending_.killed.insert(killed.begin(), killed.end());
  if (ending_.crashed && !stop) {
    std::fprintf(stderr, "tritium: %s failed in the background, after the command had exited\n",
                 ending_.crashed->c_str());
  }
  if (!killed.empty()) {
    std::fprintf(stderr, "tritium: ended what was left running in the background: %s\n",
                 JoinNames(killed).c_str());
  }
}

Ending Supervisor::Run() {
  RunCommand(options_.run);
  ending_.check_skipped = is_out_of_time_ && !options_.check.empty();
  if (ending_.succeeded() && !options_.check.empty() && !ending_.check_skipped) {
    ending_.phase = "check";
    RunCommand(options_.check);
  }
  // Rounded up, so that spend is never under the truth.
  ending_.mono_ms = MonotonicMs() + 1;
  watcher_.Complete(ending_);
  if (ending_.cause == Cause::kStall)
    std::fputs("tritium: stopped, since it was silent for its `stall`\n", stderr);
  if (ending_.cause == Cause::kMemory)
    std::fputs("tritium: stopped, since it went over its `memory`\n", stderr);
  if (ending_.cause == Cause::kLost) {
    std::fputs(signals_.stop() ? "tritium: stopped, since the stage sent a signal to its own guard\n"
                               : "tritium: stopped, since the heartbeat could not be written to the disk\n",
               stderr);
  }
  return ending_;
}

}  // namespace guard
