#include "memory.h"

#include <cstdlib>

#include "system.h"

namespace guard {

int64_t OutOfMemoryKills() {
  const std::string kVersion1 = ":memory:", kVersion2 = "0::", kCounter = "oom_kill ";
  std::string events;
  std::istringstream groups(ReadFile("/proc/self/cgroup"));
  for (std::string line; events.empty() && std::getline(groups, line);) {
    if (line.starts_with(kVersion2)) {
      events = ReadFile("/sys/fs/cgroup" + line.substr(kVersion2.size()) + "/memory.events");
    } else if (const size_t at = line.find(kVersion1); at != std::string::npos) {
      events = ReadFile("/sys/fs/cgroup/memory" + line.substr(at + kVersion1.size()) + "/memory.oom_control");
    }
  }
  const size_t at = events.find('\n' + kCounter);
  return at == std::string::npos ? 0 : std::atoll(&events[at + 1 + kCounter.size()]);
}

}  // namespace guard
