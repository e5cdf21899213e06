#include "supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdio>

#include "job.h"
#include "leftovers.h"
#include "stop.h"
#include "system.h"

namespace guard {
namespace {

constexpr int64_t kNeedPollMs = 100;
// /proc is scanned this often while processes are waited for, and those that were signalled more often.
constexpr int64_t kScanMs = 100;
constexpr int64_t kProgressPollMs = 5;
// Dying takes a moment, so SIGKILL comes this long before the deadline.
constexpr int64_t kKillMarginMs = 100;
// Those that were spared get SIGTERM this long before SIGKILL, or a tenth of the grace if that is less.
constexpr int64_t kLastCallMs = 2000;

// Looking takes at most a tenth of the time, however many files and processes there are.
int64_t NextScanMs(int64_t began_ms) { return began_ms + std::max(kScanMs, 10 * (MonotonicMs() - began_ms)); }

std::set<std::string> NamesIn(const std::vector<Process>& trees) {
  std::set<std::string> names;
  ForEach(trees, [&](const Process& process) { names.insert(process.name); });
  return names;
}

std::string Listed(const std::set<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  return list;
}

}  // namespace

Supervisor::Supervisor(const Options& options, Signals& signals)
    : options_(options),
      signals_(signals),
      heartbeat_(options),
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
  // Keeping the lock tells a daemon that arrives now not to count on this launch.
  if (need_lock_ >= 0 && flock(need_lock_, LOCK_EX | LOCK_NB) == 0) return Cause::kUnneeded;
  return {};
}

// Waits for a signal, but no longer than until then or until a stop may be due.
std::optional<Cause> Supervisor::Watch(int64_t until_ms) {
  const int64_t poll_ms = need_lock_ >= 0 ? kNeedPollMs : heartbeat_.period_ms() / 5;
  signals_.WaitUntil(std::min({until_ms, terminate_at_ms_, stop_at_ms_, MonotonicMs() + poll_ms}));
  if (const auto warning = signals_.TakeWarning()) {
    was_warned_ |= PassOnWarning(Tree(), options_.warn_signal.value_or(*warning), options_.job);
  }
  return ReasonToStop();
}

// Returns whether any descendant is left.
bool Supervisor::Reap() {
  int status = 0;
  pid_t reaped = 0;
  while ((reaped = waitpid(-1, &status, WNOHANG)) > 0) {
    if (reaped != command_ || HasExited()) continue;
    if (WIFEXITED(status)) ending_.code = WEXITSTATUS(status);
    if (WIFSIGNALED(status)) ending_.signal = WTERMSIG(status);
  }
  return reaped == 0;
}

// Returns whether any descendant is left and none has crashed. A crash becomes the launch's ending.
bool Supervisor::ReapLeftovers(Crashes& crashes) {
  while (!ending_.crashed) {
    siginfo_t ended{};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
    if (ended.si_pid == 0) return true;
    const std::optional<Process> zombie = ReadProcess(ended.si_pid);
    int status = 0;
    waitpid(ended.si_pid, &status, 0);
    if (!zombie || !crashes.IsCrash(*zombie, status)) continue;
    ending_.crashed = zombie->name;
    ending_.code = WIFEXITED(status) ? std::optional(WEXITSTATUS(status)) : std::nullopt;
    ending_.signal = WIFSIGNALED(status) ? std::optional(WTERMSIG(status)) : std::nullopt;
  }
  return false;
}

// Gives what the command has left in the background the time to finish its outputs.
std::optional<Cause> Supervisor::AwaitLeftovers(const std::vector<std::string>& command) {
  const bool has_results = ending_.code == 0 && !(options_.outputs.empty() && options_.check.empty());
  Crashes crashes(command);
  const auto is_any_left = [&] { return has_results ? ReapLeftovers(crashes) : Reap(); };
  if (!Reap()) return {};
  for (const Process& child : Tree()) crashes.Observe(child, false, false);
  // A pipe's reader or a resource tracker ends by itself, a moment after the command.
  for (const int64_t until_ms = MonotonicMs() + kScanMs; is_any_left() && MonotonicMs() < until_ms;) {
    signals_.WaitUntil(std::min(until_ms, terminate_at_ms_));
    if (MonotonicMs() >= terminate_at_ms_) break;
  }
  if (!has_results) return {};
  const auto available_ms =
      options_.deadline_ms ? std::optional(terminate_at_ms_ - MonotonicMs()) : std::nullopt;
  Leftovers leftovers(options_.outputs, available_ms, crashes);
  bool is_announced = false;
  for (int64_t scan_at_ms = 0; is_any_left();) {
    if (const int64_t now_ms = MonotonicMs(); now_ms >= scan_at_ms) {
      const std::vector<Process> trees = Tree();
      const Leftovers::Verdict verdict = leftovers.Look(trees);
      ending_.writer_stalled = verdict == Leftovers::Verdict::kStalled;
      ending_.writer_endless = verdict == Leftovers::Verdict::kEndless;
      if (verdict != Leftovers::Verdict::kWait) break;
      if (!std::exchange(is_announced, true)) {
        std::fprintf(stderr,
                     "tritium: the command has exited; waiting in case these still write an output: %s\n",
                     Listed(NamesIn(trees)).c_str());
      }
      scan_at_ms = NextScanMs(now_ms);
    }
    if (const auto stop = Watch(scan_at_ms)) return stop;
  }
  // A shutdown may reach the process just before the guard.
  return ending_.crashed ? Watch(0) : std::nullopt;
}

void Supervisor::EndTree() {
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
    if (now_ms >= kill_at_ms) break;
  }
  // A process that cannot be killed keeps the guard, and so its locks, alive.
  for (int64_t pause_ms = 1; Reap(); pause_ms = std::min<int64_t>(2 * pause_ms, 500)) {
    ForEach(Tree(), [](const Process& process) { process.Signal(SIGKILL); });
    signals_.WaitUntil(MonotonicMs() + pause_ms);
  }
}

void Supervisor::RunCommand(const std::vector<std::string>& command) {
  ending_.code = ending_.signal = std::nullopt;
  std::optional<Cause> stop = Watch(0);
  if (options_.stop_request && ExistsNow(*options_.stop_request)) stop = Cause::kStopped;
  if (!stop) command_ = StartCommand(command);
  // A stop outranks an exit seen with it: a shutdown may send the command the same SIGTERM as the guard.
  while (!stop && !HasExited()) {
    stop = Watch(kNever);
    Reap();
  }
  // After a warning, an exit means "I have saved", whatever its status.
  if (!stop && was_warned_) stop = Cause::kStopped;
  std::set<std::string> killed;
  if (!stop) {
    stop = AwaitLeftovers(command);
    if (Reap()) killed = NamesIn(Tree());
  }
  EndTree();

  ending_.cause = stop.value_or(Cause::kExit);
  ending_.killed.insert(killed.begin(), killed.end());
  if (ending_.crashed && !stop) {
    std::fprintf(stderr, "tritium: %s failed in the background, after the command had exited\n",
                 ending_.crashed->c_str());
  }
  if (ending_.writer_stalled || ending_.writer_endless) {
    ending_.code.reset();
    ending_.signal = SIGTERM;
  }
  if (!killed.empty()) {
    std::fprintf(stderr, "tritium: ended what was left running in the background: %s\n",
                 Listed(killed).c_str());
  }
}

Ending Supervisor::Run() {
  RunCommand(options_.run);
  if (ending_.succeeded() && !options_.check.empty()) {
    ending_.phase = "check";
    RunCommand(options_.check);
  }
  // Rounded up, so that spend is never under the truth.
  ending_.mono_ms = MonotonicMs() + 1;
  if (ending_.cause == Cause::kLost) {
    std::fputs(signals_.stop() ? "tritium: stopped, since the stage sent a signal to its own guard\n"
                               : "tritium: stopped, since the heartbeat could not be written to the disk\n",
               stderr);
  }
  return ending_;
}

}  // namespace guard
