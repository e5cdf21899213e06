// What the guard shares with tritium-job-reports.so, which it loads into a launch's shells.
//
// The library writes one line for each of these to the guard's pipe:
//   job PID SHELL         A shell has forked a job for `&`.
//   runs PID WORDS        The job runs this command. Tabs separate the words.
//   lacks PID NAME        The job looked for a file that does not exist, as a search of PATH does.
//   signalled PID         The process, or another of its job, was sent a signal that asks it to end.
//   reaped PID STATUS     A shell has reaped the process, with this status of waitpid.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <initializer_list>

namespace job_reports {

// Above those that scripts use, and below the 255 at which bash keeps its script.
constexpr int kDescriptor = 247;
constexpr char kLibrary[] = "tritium-job-reports.so";

inline const char* BaseName(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash == nullptr ? path : slash + 1;
}

inline bool IsAnyOf(const char* path, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::strcmp(BaseName(path), name) == 0) return true;
  }
  return false;
}

inline bool IsShell(const char* path) { return IsAnyOf(path, {"bash", "dash", "sh"}); }

// Whether the file's first line names a shell. It allocates nothing, so it may run after vfork.
inline bool IsShellScript(const char* path) {
  struct stat file {};
  if (access(path, X_OK) != 0 || stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return false;
  char line[128] = {};
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  const bool is_script = read(fd, line, sizeof line - 1) > 2 && std::strncmp(line, "#!", 2) == 0;
  close(fd);
  line[std::strcspn(line, "\n")] = '\0';
  char* rest = nullptr;
  for (char* word = is_script ? strtok_r(line + 2, " \t", &rest) : nullptr; word != nullptr;
       word = strtok_r(nullptr, " \t", &rest)) {
    if (IsShell(word)) return true;
  }
  return false;
}

// Whether this word of a command may start a shell or send a signal, as in `timeout 1h ./train.sh` or `xargs
// kill`. No other command gets the library, so training programs run without it.
inline bool NeedsLibrary(const char* word) {
  return IsShell(word) || IsAnyOf(word, {"kill", "killall", "pkill"}) ||
         (std::strchr(word, '/') != nullptr && IsShellScript(word));
}

}  // namespace job_reports
