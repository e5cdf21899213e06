#include "heartbeat.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "job.h"
#include "processes.h"
#include "system.h"

namespace guard {
namespace {

// The record has a fixed size within one sector, so that it is replaced atomically and needs no new space.
constexpr size_t kRecordBytes = 160;
constexpr int kPollMs = 1000;

// The guard's locks must be released when the guard exits.
void CloseAllBut(int file, int channel) {
  for (int fd = 0; fd < std::max(file, channel); fd++) {
    if (fd != file && fd != channel) close(fd);
  }
}

// Finds the processes of a dead guard by its session, or by the launch's id in their environment.
bool HasSurvivors(pid_t guard_pid) {
  const char* id = std::getenv("TRITIUM_LAUNCH");
  const std::string mark = std::string("TRITIUM_LAUNCH=") + (id ? id : "") + '\0';
  return std::ranges::any_of(AllProcesses(), [&](const Process& process) {
    if (process.pid == getpid() || process.is_zombie) return false;
    return process.session == guard_pid ||
           (id && ReadFile(process.ProcPath("environ")).find(mark) != std::string::npos);
  });
}

}  // namespace

Heartbeat::Heartbeat(const Options& options)
    : options_(options), bound_ms_(options.heartbeat_bound_ms), last_call_ms_(MonotonicMs()) {
  std::istringstream(ReadFile("/proc/sys/kernel/random/boot_id")) >> boot_;
  const std::string path = options.folder + "/heartbeat.json";
  file_ = Checked(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), path);
  last_beat_ms_ = options.last_heartbeat_ms.value_or(last_call_ms_);
  // A guard that was slow to start has used up part of the bound on the daemon's first record.
  if (!options.last_heartbeat_ms || last_call_ms_ - last_beat_ms_ > period_ms()) {
    if (!Write(last_beat_ms_ = last_call_ms_)) Checked(-1, path);
    const int folder = Checked(open(options.folder.c_str(), O_DIRECTORY | O_CLOEXEC), options.folder);
    Checked(fsync(folder), options.folder);
    close(folder);
  }
  StartWriter();
}

Heartbeat::~Heartbeat() {
  EndWriter();
  close(file_);
}

bool Heartbeat::Write(int64_t mono_ms) const {
  std::string text = "{\"version\":1,\"boot\":\"" + boot_ + "\",\"mono_ms\":" + std::to_string(mono_ms) +
                     ",\"bound_ms\":" + std::to_string(bound_ms_) + "}\n";
  text.resize(kRecordBytes, ' ');
  return pwrite(file_, text.data(), text.size(), 0) == std::ssize(text) && fdatasync(file_) == 0;
}

void Heartbeat::StartWriter() {
  int ends[2];
  Checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends), "socketpair");
  const pid_t guard_pid = getpid();
  // A fork with no exit signal, which waitpid(-1) ignores, so that it sees only the launch's processes.
  pid_ = Checked(static_cast<int>(syscall(SYS_clone, 0, 0, 0, 0, 0)), "clone");
  if (pid_ == 0) {
    close(ends[0]);
    RunWriter(ends[1], guard_pid);
  }
  close(ends[1]);
  channel_ = ends[0];
}

// A writer that hangs in the disk is not waited for.
void Heartbeat::EndWriter() {
  kill(pid_, SIGKILL);
  pollfd hangup{channel_, 0, 0};
  if (poll(&hangup, 1, kPollMs) > 0) waitpid(pid_, nullptr, __WCLONE);
  close(channel_);
}

void Heartbeat::RunWriter(int channel, pid_t guard_pid) const {
  RenameProcess("heartbeat");
  CloseAllBut(file_, channel);
  for (int64_t due_ms = last_beat_ms_ + period_ms();;) {
    pollfd hangup{channel, 0, 0};
    poll(&hangup, 1, static_cast<int>(std::clamp<int64_t>(due_ms - MonotonicMs(), 0, kPollMs)));
    if (channel >= 0 && hangup.revents != 0) channel = -1;
    if (channel < 0 && !HasSurvivors(guard_pid)) _exit(0);
    // The writer, not the guard, polls for a job's stop request, since the shared file system may hang.
    if (options_.stop_request && ExistsNow(*options_.stop_request) && getppid() == guard_pid) {
      kill(guard_pid, SIGTERM);
    }
    const int64_t now_ms = MonotonicMs();
    if (now_ms < due_ms) continue;
    if (Write(now_ms)) send(channel, &now_ms, sizeof now_ms, MSG_NOSIGNAL);
    due_ms = now_ms + period_ms();
  }
}

int64_t Heartbeat::ExpiryMs() {
  int64_t beat_ms = 0;
  ssize_t length = 0;
  while ((length = recv(channel_, &beat_ms, sizeof beat_ms, 0)) > 0) {
    last_beat_ms_ = std::max(last_beat_ms_, beat_ms);
  }
  if (length == 0) {
    EndWriter();
    StartWriter();
  }
  // A launch that was suspended as a whole, as by `docker pause`, has had no chance to write.
  const int64_t now_ms = MonotonicMs();
  if (now_ms - last_call_ms_ > 3 * period_ms()) last_beat_ms_ = now_ms;
  last_call_ms_ = now_ms;
  return last_beat_ms_ + bound_ms_;
}

}  // namespace guard
