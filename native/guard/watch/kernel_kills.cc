#include "kernel_kills.h"

#include <algorithm>
#include <cstdlib>

#include "../system.h"

namespace guard {
namespace {

constexpr char kCounter[] = "oom_kill ";

int64_t OnMachine() { return NumberAfter(ReadFile("/proc/vmstat"), kCounter).value_or(0); }

}  // namespace

KernelKills::KernelKills() {
  const std::string version1 = ":memory:", version2 = "0::";
  std::istringstream lines(ReadFile("/proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(version2)) {
      groups_.push_back({"/sys/fs/cgroup", line.substr(version2.size()), "/memory.events", "/memory.max"});
    } else if (const size_t at = line.find(version1); at != std::string::npos) {
      groups_.push_back({"/sys/fs/cgroup/memory", line.substr(at + version1.size()), "/memory.oom_control",
                         "/memory.limit_in_bytes"});
    }
  }
  earlier_in_group_ = InGroup().value_or(0);
  earlier_on_machine_ = OnMachine();
}

std::optional<int64_t> KernelKills::InGroup() const {
  for (const Group& group : groups_) {
    if (const auto count = NumberAfter(ReadFile(group.root + group.path + group.events_file), kCounter)) {
      return count;
    }
  }
  return {};
}

int64_t KernelKills::Count() const {
  const std::optional<int64_t> in_group = InGroup();
  return in_group ? *in_group - earlier_in_group_ : OnMachine() - earlier_on_machine_;
}

int64_t KernelKills::CapacityBytes() const {
  int64_t bytes = 1024 * NumberAfter(ReadFile("/proc/meminfo"), "MemTotal:").value_or(0);
  for (const Group& group : groups_) {
    for (std::string path = group.path;; path.resize(path.rfind('/'))) {
      const int64_t limit = std::atoll(ReadFile(group.root + path + group.limit_file).c_str());
      if (limit > 0) bytes = std::min(bytes, limit);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return bytes;
}

}  // namespace guard
