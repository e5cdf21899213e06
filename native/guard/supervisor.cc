#include "supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <system_error>

#include "descendants.h"
#include "job.h"

namespace guard {
namespace {

constexpr int64_t kNeedPollMs = 100;
constexpr int64_t kStopRequestPollMs = 1000;
constexpr int64_t kLateSignalMs = 250;
constexpr int64_t kLongestPollMs = 60'000;
// Dying takes a moment, so SIGKILL comes this long before the deadline.
constexpr int64_t kKillMarginMs = 100;

int Checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

[[noreturn]] void BecomeCommand(const std::vector<std::string>& command, pid_t guard_pid) {
  setpgid(0, 0);  // A script's `kill 0` must not reach the guard.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != guard_pid) _exit(127);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const int reason = errno;
  std::fprintf(stderr, "tritium: cannot run %s: %s\n", words[0], std::strerror(reason));
  _exit(reason == ENOENT ? 127 : 126);
}

}  // namespace

int64_t MonotonicMs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

Supervisor::Supervisor(const Options& options)
    : grace_ms_(options.grace_ms), job_(options.job), stop_request_(options.stop_request) {
  if (options.deadline_ms) {
    terminate_at_ms_ = *options.deadline_ms - grace_ms_;
    kill_at_ms_ = *options.deadline_ms - std::min(kKillMarginMs, grace_ms_ / 4);
  }
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, signal);
  Checked(sigprocmask(SIG_BLOCK, &handled, nullptr), "sigprocmask");
  signals_ = Checked(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
  Checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
  if (options.need_lock) {
    need_lock_ = Checked(open(options.need_lock->c_str(), O_RDWR | O_CLOEXEC), "open the need lock");
  }
}

std::optional<Cause> Supervisor::ReasonToStop() {
  WaitUntil(0);
  if (stop_requested_ || (stop_request_ && ExistsNow(*stop_request_))) return Cause::kStopped;
  if (terminate_at_ms_ && MonotonicMs() >= *terminate_at_ms_) return Cause::kDeadline;
  // Keeping the lock tells a daemon that arrives now not to count on this launch.
  if (need_lock_ >= 0 && flock(need_lock_, LOCK_EX | LOCK_NB) == 0) return Cause::kUnneeded;
  return {};
}

// Returns whether any descendant is left.
bool Supervisor::Reap(pid_t command, Ending& ending) {
  int status = 0;
  pid_t reaped = 0;
  while ((reaped = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
    if (reaped != command || ending.code || ending.signal) continue;
    if (WIFEXITED(status)) ending.code = WEXITSTATUS(status);
    if (WIFSIGNALED(status)) ending.signal = WTERMSIG(status);
  }
  return reaped == 0;
}

// Returns early on any signal.
void Supervisor::WaitUntil(std::optional<int64_t> mono_ms) {
  const int64_t wanted_ms = mono_ms ? *mono_ms - MonotonicMs() : kLongestPollMs;
  pollfd readable{signals_, POLLIN, 0};
  poll(&readable, 1, static_cast<int>(std::clamp<int64_t>(wanted_ms, 0, kLongestPollMs)));
  signalfd_siginfo signal{};
  while (read(signals_, &signal, sizeof signal) == sizeof signal) {
    if (signal.ssi_signo != SIGCHLD) stop_requested_ = true;
  }
}

bool Supervisor::StopFollows() {
  const int64_t until_ms = MonotonicMs() + kLateSignalMs;
  while (!stop_requested_ && MonotonicMs() < until_ms) WaitUntil(until_ms);
  return stop_requested_;
}

// srun answers SIGTERM by killing its tasks. For them to have their grace too, Slurm passes the signal on.
void Supervisor::Terminate() {
  const bool spared = SignalDescendants(SIGTERM, job_ ? "srun" : "");
  SignalDescendants(SIGCONT);  // A stopped process cannot handle SIGTERM.
  const pid_t guard_pid = getpid();
  if (spared && fork() == 0) BecomeCommand({"scancel", "--signal=TERM", *job_}, guard_pid);
}

void Supervisor::EndTree(pid_t command, Ending& ending) {
  if (!Reap(command, ending)) return;
  const int64_t grace_over_ms = MonotonicMs() + grace_ms_;
  const int64_t kill_at_ms = std::min(grace_over_ms, kill_at_ms_.value_or(grace_over_ms));
  Terminate();
  while (Reap(command, ending) && MonotonicMs() < kill_at_ms) WaitUntil(kill_at_ms);
  // A process that cannot be killed keeps the guard, and so its locks, alive.
  for (int64_t pause_ms = 1; Reap(command, ending); pause_ms = std::min<int64_t>(2 * pause_ms, 500)) {
    SignalDescendants(SIGKILL);
    WaitUntil(MonotonicMs() + pause_ms);
  }
}

Ending Supervisor::Run(const std::vector<std::string>& command) {
  Ending ending;
  std::optional<Cause> stop = ReasonToStop();
  if (!stop) {
    const pid_t guard_pid = getpid();
    const pid_t pid = Checked(fork(), "fork");
    if (pid == 0) BecomeCommand(command, guard_pid);
    // A stop outranks an exit seen with it: at a shutdown, the command gets the same SIGTERM as the guard.
    while (!stop && !ending.code && !ending.signal) {
      std::optional<int64_t> wake_ms = terminate_at_ms_;
      if (need_lock_ >= 0) wake_ms = std::min(wake_ms.value_or(INT64_MAX), MonotonicMs() + kNeedPollMs);
      if (stop_request_) wake_ms = std::min(wake_ms.value_or(INT64_MAX), MonotonicMs() + kStopRequestPollMs);
      WaitUntil(wake_ms);
      stop = ReasonToStop();
      Reap(pid, ending);
    }
    EndTree(pid, ending);
  }
  ending.cause = stop.value_or(Cause::kExit);
  return ending;
}

}  // namespace guard
