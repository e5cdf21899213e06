#include "job.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "processes.h"
#include "system.h"

namespace guard {
namespace {

constexpr int kFenceTries = 20;
constexpr int kFenceRetryUs = 50'000;
constexpr int64_t kSqueueTimeoutMs = 10'000;

// The daemon replaces the file, and NFS may fail a read that meets the replacement.
int64_t ReadFence(const std::string& path) {
  for (int tries = 0; tries < kFenceTries; tries++) {
    int64_t wall_ms = 0;
    if (ExistsNow(path) && std::ifstream(path) >> wall_ms) return wall_ms;
    usleep(kFenceRetryUs);
  }
  throw std::runtime_error("cannot read the time in " + path);
}

std::string NodeName() {
  if (const char* name = std::getenv("SLURMD_NODENAME")) return name;
  utsname system{};
  uname(&system);
  return system.nodename;
}

// Runs a command and returns its output, or nothing if it fails or times out.
std::optional<std::string> CaptureOutput(const std::vector<std::string>& command, int64_t timeout_ms) {
  int ends[2];
  Checked(pipe2(ends, O_CLOEXEC), "pipe");
  const pid_t pid = StartCommand(command, ends[1]);
  close(ends[1]);
  std::string output;
  ssize_t length = -1;
  for (const int64_t until_ms = MonotonicMs() + timeout_ms; length != 0 && MonotonicMs() < until_ms;) {
    pollfd readable{ends[0], POLLIN, 0};
    char buffer[256];
    length = poll(&readable, 1, 100) > 0 ? read(ends[0], buffer, sizeof buffer) : -1;
    if (length > 0) output.append(buffer, length);
  }
  close(ends[0]);
  if (length != 0) kill(-pid, SIGKILL);
  int status = 0;
  return waitpid(pid, &status, 0) == pid && status == 0 ? std::optional(output) : std::nullopt;
}

}  // namespace

std::optional<bool> IsPreempted(const std::string& job) {
  // The user's own defaults could hide the job, or change the form of the time.
  std::vector<std::string> command{"env"};
  for (char** entry = environ; *entry != nullptr; entry++) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (name.starts_with("SQUEUE_")) command.insert(command.end(), {"-u", name});
  }
  command.insert(command.end(), {"SLURM_TIME_FORMAT=standard", "squeue", "--noheader", "--jobs=" + job,
                                 "--Format=PreemptTime"});
  std::istringstream lines(CaptureOutput(command, kSqueueTimeoutMs).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("N/A") || line.starts_with("None")) return false;
    if (fnmatch("[0-9]*-*-*T*:*", line.c_str(), 0) == 0) return true;
  }
  return {};
}

JobStart StartOfJob(const Options& options) {
  const int64_t until_ms = options.fence ? ReadFence(*options.fence) - options.reserve_ms : 0;
  const auto wall = std::chrono::system_clock::now().time_since_epoch();
  JobStart start{*options.job, NodeName(),
                 std::chrono::duration_cast<std::chrono::milliseconds>(wall).count(), MonotonicMs(),
                 options.allowance_ms};
  if (options.fence) {
    start.allowance_ms =
        std::clamp<int64_t>(until_ms - start.wall_ms, 0, options.allowance_ms.value_or(INT64_MAX));
  }
  return start;
}

// NFS caches that a name was absent until its folder is opened again.
bool ExistsNow(const std::string& path) {
  const int folder = open(std::filesystem::path(path).parent_path().c_str(), O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) close(folder);
  return access(path.c_str(), F_OK) == 0;
}

}  // namespace guard
