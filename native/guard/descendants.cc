#include "descendants.h"

#include <dirent.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace guard {
namespace {

std::optional<pid_t> ParentOf(pid_t pid) {
  std::ifstream file("/proc/" + std::to_string(pid) + "/stat");
  std::string stat;
  std::getline(file, stat, '\0');
  // The name in parentheses may hold any character, so the fields start after the last one.
  const size_t name_end = stat.rfind(')');
  pid_t parent = 0;
  if (name_end == std::string::npos || std::sscanf(&stat[name_end], ") %*c %d", &parent) != 1) return {};
  return parent;
}

std::string NameOf(pid_t pid) {
  std::ifstream file("/proc/" + std::to_string(pid) + "/comm");
  std::string name;
  std::getline(file, name);
  return name;
}

std::multimap<pid_t, pid_t> ChildrenByParent() {
  std::multimap<pid_t, pid_t> children;
  DIR* processes = opendir("/proc");
  if (processes == nullptr) return children;
  while (const dirent* entry = readdir(processes)) {
    const pid_t pid = std::atoi(entry->d_name);
    if (pid <= 0) continue;
    if (const auto parent = ParentOf(pid)) children.emplace(*parent, pid);
  }
  closedir(processes);
  return children;
}

// The pid may have been reused since the scan. A pidfd pins the process while its parent is read again.
void SignalIfInFamily(pid_t pid, const std::set<pid_t>& family, int signal) {
  const int process = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
  if (process < 0 && errno == ESRCH) return;
  if (family.contains(ParentOf(pid).value_or(0))) {
    if (process >= 0) {
      syscall(SYS_pidfd_send_signal, process, signal, nullptr, 0);
    } else {
      kill(pid, signal);  // The deadline must hold even where pidfds are filtered out.
    }
  }
  if (process >= 0) close(process);
}

}  // namespace

bool SignalDescendants(int signal, std::string_view spared) {
  const auto children = ChildrenByParent();
  std::vector<pid_t> parents_first{getpid()};
  std::set<pid_t> family{getpid()};
  for (size_t next = 0; next < parents_first.size(); next++) {
    const auto [first, last] = children.equal_range(parents_first[next]);
    for (auto child = first; child != last; ++child) {
      if (family.insert(child->second).second) parents_first.push_back(child->second);
    }
  }
  bool any_spared = false;
  for (size_t index = 1; index < parents_first.size(); index++) {
    if (!spared.empty() && NameOf(parents_first[index]) == spared) {
      any_spared = true;
    } else {
      SignalIfInFamily(parents_first[index], family, signal);
    }
  }
  return any_spared;
}

}  // namespace guard
