// tritium-exec [umask=N] [niceness=N] [cpus=N,N...] [LIMIT=SOFT,HARD]... [-- COMMAND...]
// Executes the command with those settings, or the nearest ones permitted. Numbers are decimal, and -1 is no
// limit. Without a command, it prints the name of each setting that could not be applied.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "resources.h"

namespace {

using Numbers = std::vector<long long>;

bool SetCpus(const Numbers& cpus) {
  CpuSet wanted{};
  CpuSet got{};
  for (const long long cpu : cpus) CPU_SET_S(static_cast<size_t>(cpu), sizeof wanted, wanted.data());
  return sched_setaffinity(0, sizeof wanted, wanted.data()) == 0 &&
         sched_getaffinity(0, sizeof got, got.data()) == 0 &&
         CPU_EQUAL_S(sizeof got, wanted.data(), got.data());
}

// Only the soft limit constrains a program, so a lower hard limit still counts as success.
bool SetLimit(const NamedLimit& limit, rlimit wanted) {
  if (setrlimit(limit.resource, &wanted) == 0) return true;
  rlimit nearest{};
  getrlimit(limit.resource, &nearest);
  nearest.rlim_cur = std::min(wanted.rlim_cur, nearest.rlim_max);
  return setrlimit(limit.resource, &nearest) == 0 && nearest.rlim_cur == wanted.rlim_cur;
}

bool Set(const std::string& name, const Numbers& values) {
  if (name == "cpus") return SetCpus(values);
  if (name == "niceness" && values.size() == 1) {
    return setpriority(PRIO_PROCESS, 0, static_cast<int>(values[0])) == 0;
  }
  if (name == "umask" && values.size() == 1) {
    umask(static_cast<mode_t>(values[0]));
    return true;
  }
  for (const NamedLimit& limit : kLimits) {
    if (name != limit.name || values.size() != 2) continue;
    return SetLimit(limit, {static_cast<rlim_t>(values[0]), static_cast<rlim_t>(values[1])});
  }
  return false;
}

// `list` points at the `=` before the first number.
Numbers ParseNumbers(char* list) {
  Numbers numbers;
  while (*list == '=' || *list == ',') numbers.push_back(std::strtoll(list + 1, &list, 10));
  return numbers;
}

}  // namespace

int main(int, char** argv) {
  std::vector<std::string> unmet;
  for (++argv; *argv != nullptr && std::strcmp(*argv, "--") != 0; ++argv) {
    char* const list = *argv + std::strcspn(*argv, "=");
    const std::string name(*argv, list);
    if (!Set(name, ParseNumbers(list))) unmet.push_back(name);
  }
  if (*argv == nullptr || *++argv == nullptr) {
    for (const std::string& name : unmet) std::puts(name.c_str());
    return 0;
  }
  for (const std::string& name : unmet) {
    std::fprintf(stderr, "tritium: this launch cannot have its submitter's %s\n", name.c_str());
  }
  execvp(*argv, argv);
  const int reason = errno;
  std::fprintf(stderr, "tritium: cannot run %s: %s\n", *argv, std::strerror(reason));
  return reason == ENOENT ? 127 : 126;
}
