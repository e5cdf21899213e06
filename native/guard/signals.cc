#include "signals.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>

#include "processes.h"
#include "system.h"

namespace guard {

constexpr int64_t kMaxPollMs = 60'000;

Signals::Signals(const Options& options)
    : in_job_(options.job.has_value()), is_service_(options.need_lock.has_value()) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGURG, SIGUSR1, SIGUSR2})
    sigaddset(&handled, signal);
  Checked(sigprocmask(SIG_BLOCK, &handled, nullptr), "sigprocmask");
  fd_ = Checked(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
}

void Signals::WaitUntil(int64_t mono_ms) {
  pollfd readable{fd_, POLLIN, 0};
  poll(&readable, 1, static_cast<int>(std::clamp<int64_t>(mono_ms - MonotonicMs(), 0, kMaxPollMs)));
  signalfd_siginfo signal{};
  while (read(fd_, &signal, sizeof signal) == sizeof signal) {
    if (signal.ssi_signo == SIGUSR1 || signal.ssi_signo == SIGUSR2) {
      warning_ = signal.ssi_signo;
    } else if (signal.ssi_signo == SIGURG) {
      // At a shutdown systemd sends SIGURG to a whole scope, since only guards react to it. A service stays
      // up for the grace of the stages that use it, and ends after them.
      if (!is_service_ && !stop_ && !IsDescendant(static_cast<pid_t>(signal.ssi_pid)))
        stop_ = Cause::kStopped;
    } else if (signal.ssi_signo != SIGCHLD && !stop_) {
      // A stage that signals its own guard, as `pkill -f` may, must not count as a shutdown, or it would be
      // resumed for ever.
      stop_ = !in_job_ && IsDescendant(static_cast<pid_t>(signal.ssi_pid)) ? Cause::kLost : Cause::kStopped;
    }
  }
}

bool Signals::WaitForStop(int64_t mono_ms) {
  while (!stop_ && MonotonicMs() < mono_ms) WaitUntil(mono_ms);
  return stop_.has_value();
}

}  // namespace guard
