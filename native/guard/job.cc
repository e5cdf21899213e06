#include "job.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "supervisor.h"

namespace guard {
namespace {

constexpr int kFenceTries = 20;
constexpr int kFenceRetryUs = 50'000;

// The daemon replaces the file, and NFS may fail a read that meets the replacement.
int64_t ReadFence(const std::string& path) {
  for (int tries = 0; tries < kFenceTries; tries++) {
    int64_t wall_ms = 0;
    if (ExistsNow(path) && std::ifstream(path) >> wall_ms) return wall_ms;
    usleep(kFenceRetryUs);
  }
  throw std::runtime_error("cannot read the time in " + path);
}

// What is left needs no escaping in JSON.
std::string Plain(std::string name) {
  std::erase_if(name, [](unsigned char each) { return !std::isgraph(each) || each == '"' || each == '\\'; });
  return name.empty() ? "unknown" : name;
}

std::string NodeName() {
  if (const char* name = std::getenv("SLURMD_NODENAME")) return name;
  utsname system{};
  uname(&system);
  return system.nodename;
}

}  // namespace

JobStart StartOfJob(const Options& options) {
  const int64_t until_ms = options.fence ? ReadFence(*options.fence) - options.reserve_ms : 0;
  const auto wall = std::chrono::system_clock::now().time_since_epoch();
  JobStart start{Plain(*options.job), Plain(NodeName()),
                 std::chrono::duration_cast<std::chrono::milliseconds>(wall).count(), MonotonicMs(),
                 options.allowance_ms};
  if (options.fence) {
    start.allowance_ms =
        std::clamp<int64_t>(until_ms - start.wall_ms, 0, options.allowance_ms.value_or(INT64_MAX));
  }
  return start;
}

// NFS remembers that a name was absent, until its folder is opened again.
bool ExistsNow(const std::string& path) {
  const int folder = open(std::filesystem::path(path).parent_path().c_str(), O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) close(folder);
  return access(path.c_str(), F_OK) == 0;
}

}  // namespace guard
