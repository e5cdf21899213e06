#include "watcher.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <new>

#include "../processes.h"
#include "sampler.h"

namespace guard {
namespace {

// A shell reports a child that a signal ended as 128 plus the signal.
constexpr int kKilledStatus = 128 + SIGKILL;
// How long after the kernel's kill a launch's end is still put down to it. A launcher such as torchrun takes
// longer, since it first waits for its other workers.
constexpr int64_t kKillWindowMs = 3000;
constexpr int64_t kVictimWindowMs = 60'000;
// The kernel kills the largest process, so a launch that never held this share of the memory was not its
// victim.
constexpr int64_t kVictimShareDivisor = 20;
constexpr int64_t kStartMs = 100;
constexpr int64_t kShortLaunchMs = 2000;
constexpr int64_t kSamplerExitMs = 1000;

// The guard's locks must be released when the guard exits.
void CloseDescriptors() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : descriptors) close(fd);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) open("/dev/null", O_RDWR);
}

// The sampler dies with its guard, so it must not be taken for a process that has outlived that guard.
void LeaveLaunch(pid_t guard_pid) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != guard_pid) _exit(0);
  setsid();
  if (char* id = std::getenv("TRITIUM_LAUNCH")) std::memset(id, 0, std::strlen(id));
  RenameProcess("sampler");
}

int64_t Milliseconds(const timeval& time) { return int64_t{time.tv_sec} * 1000 + time.tv_usec / 1000; }

}  // namespace

Watcher::Watcher(const Options& options, bool at_once)
    : options_(options), start_ms_(MonotonicMs() + kStartMs) {
  void* shared = mmap(nullptr, sizeof(Readings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) Checked(-1, "mmap");
  readings_ = new (shared) Readings();
  if (at_once) StartSampler();
}

// A sampler that hangs in the kernel is not waited for.
Watcher::~Watcher() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    const int64_t until_ms = MonotonicMs() + kSamplerExitMs;
    while (waitpid(pid_, nullptr, __WCLONE | WNOHANG) == 0 && MonotonicMs() < until_ms) usleep(100);
  }
  munmap(readings_, sizeof(Readings));
}

void Watcher::StartSampler() {
  const pid_t guard_pid = getpid();
  start_ms_ = kNever;
  // A fork with no exit signal, which waitpid(-1) ignores, so that it sees only the launch's processes.
  pid_ = static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));
  if (pid_ != 0) return;
  // An exception must not unwind into the guard's own code.
  try {
    LeaveLaunch(guard_pid);
    CloseDescriptors();
    RunSampler({options_, kills_, *readings_, guard_pid, reads_gpus_});
  } catch (const std::exception&) {
    _exit(1);
  }
}

void Watcher::KeepSampling() {
  if (start_ms_ != kNever && MonotonicMs() < start_ms_) return;
  int status = 0;
  if (pid_ > 0 && waitpid(pid_, &status, __WCLONE | WNOHANG) == 0) return;
  // The driver's library is the likeliest cause of a crash.
  if (pid_ > 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) reads_gpus_ = false;
  StartSampler();
}

bool Watcher::IsFarOverMemory() const {
  const std::optional<int64_t> limit = options_.memory_bytes;
  return limit && readings_->peak_memory_bytes > *limit + *limit / 10;
}

// Other launches may share the cgroup, so a rise in its count is not enough.
bool Watcher::RanOutOfMemory(const Ending& ending) const {
  const bool has_failed = ending.cause == Cause::kExit && ending.code != 0;
  if (!has_failed && ending.cause != Cause::kStall) return false;
  const int64_t count = kills_.Count();
  if (count <= 0) return false;
  const bool is_recent =
      count > readings_->kernel_kills || ending.mono_ms - readings_->kill_seen_ms <= kKillWindowMs;
  const bool was_killed = ending.signal == SIGKILL || ending.code == kKilledStatus;
  if (has_failed && was_killed && is_recent) return true;
  if (ending.usage.peak_memory_bytes < kills_.CapacityBytes() / kVictimShareDivisor) return false;
  const int64_t victim_ms = readings_->victim_seen_ms;
  // A pool whose worker was killed may wait for it for ever.
  if (!has_failed) return victim_ms > 0;
  return is_recent || (victim_ms > 0 && ending.mono_ms - victim_ms <= kVictimWindowMs);
}

void Watcher::Complete(Ending& ending) const {
  rusage reaped{};
  getrusage(RUSAGE_CHILDREN, &reaped);
  // The kernel's mark for the largest process includes mapped files, so it is used only where the samples
  // may well have missed the peak.
  const bool is_short = ending.mono_ms - readings_->began_ms < kShortLaunchMs;
  const bool needs_mark = is_short || (!ending.succeeded() && kills_.Count() > 0);
  const int64_t largest_bytes =
      needs_mark ? int64_t{reaped.ru_maxrss} * 1024 - readings_->peak_file_bytes : 0;
  ending.usage = {
      std::max(readings_->cpu_ms.load(), Milliseconds(reaped.ru_utime) + Milliseconds(reaped.ru_stime)),
      std::max(readings_->peak_memory_bytes.load(), largest_bytes), readings_->peak_gpu_memory_bytes};
  ending.out_of_memory = RanOutOfMemory(ending);
}

}  // namespace guard
