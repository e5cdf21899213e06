// A library for LD_PRELOAD that tells the guard what becomes of a shell's background jobs. A shell reaps a
// job that fails and says nothing, and the kernel does not show who sent a signal. A shell hides the library
// from its environment, and passes it on only to commands that need it. It must use only the C library.

// With these, the headers would rename or inline the functions that are defined here.
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#undef _FORTIFY_SOURCE

#include "job_reports.h"

#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>

namespace {

using job_reports::kDescriptor;

constexpr char kPreload[] = "LD_PRELOAD=";
constexpr size_t kPreloadLength = sizeof kPreload - 1;
constexpr int kMaxReportedLookups = 100;
constexpr int kMaxTreeDepth = 16;

// The library's entry in LD_PRELOAD. It is empty unless this process is a shell.
char own_entry[PATH_MAX];
bool reports_jobs = false;
pid_t shell_pid = 0;
pid_t uninterruptible_pid = 0;
pid_t job_pid = 0;
char last_missing[NAME_MAX + 1];
int reported_lookups = 0;

// Looked up at load time, since shells call them in signal handlers and after vfork.
decltype(&execve) next_execve;
decltype(&sigaction) next_sigaction;
decltype(&signal) next_signal;

template <typename Function>
Function Next(Function& known, const char* name) {
  if (known == nullptr) known = reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
  return known;
}

// A program may have closed the guard's pipe, and have a file of its own at that number.
bool HasPipe() {
  struct stat file {};
  return fcntl(kDescriptor, F_GETFL) == (O_WRONLY | O_NONBLOCK) && fstat(kDescriptor, &file) == 0 &&
         S_ISFIFO(file.st_mode);
}

void Report(const char* kind, pid_t pid, const char* text = "") {
  const int error = errno;
  char line[512];
  const int length = snprintf(line, sizeof line, "%s %d %.*s\n", kind, pid,
                              static_cast<int>(strnlen(text, sizeof line - 32)), text);
  for (int at = 0; at < length - 1; at++) {
    if (line[at] == '\n') line[at] = ' ';
  }
  if (HasPipe()) syscall(SYS_write, kDescriptor, line, length);
  errno = error;
}

// Reads the start of one of a process's files in /proc. It is empty if the process is gone.
void ReadProc(pid_t pid, const char* name, char (&text)[1024]) {
  snprintf(text, sizeof text, "/proc/%d/task/%d/%s", pid, pid, name);
  const int fd = open(text, O_RDONLY | O_CLOEXEC);
  const ssize_t length = read(fd, text, sizeof text - 1);
  close(fd);
  text[length > 0 ? length : 0] = '\0';
}

pid_t ParentOf(pid_t pid) {
  char text[1024];
  ReadProc(pid, "stat", text);
  const char* after_name = strrchr(text, ')');
  return after_name == nullptr ? 0 : atoi(after_name + sizeof ") S");
}

bool IsOwnAncestor(pid_t pid) {
  pid_t each = getpid();
  while (each > 0 && each != pid) each = ParentOf(each);
  return each == pid;
}

void ReportTree(pid_t pid, int depth = 0) {
  Report("signalled", pid);
  char text[1024];
  ReadProc(pid, "children", text);
  char* rest = text;
  while (const long child = depth < kMaxTreeDepth ? strtol(rest, &rest, 10) : 0)
    ReportTree(static_cast<pid_t>(child), depth + 1);
}

// A process's workers fail with it, and so does a subshell or launcher that waits for it.
void ReportSignalled(pid_t pid) {
  ReportTree(pid);
  for (pid_t above = ParentOf(pid); above > 0 && !IsOwnAncestor(above); above = ParentOf(above))
    Report("signalled", above);
}

pid_t Reap(pid_t pid, int* status, int options, rusage* usage) {
  int found = 0;
  const pid_t reaped = wait4(pid, &found, options, usage);
  if (reaped <= 0) return reaped;
  if (status != nullptr) *status = found;
  if (reports_jobs && (WIFEXITED(found) || WIFSIGNALED(found))) {
    char text[16];
    snprintf(text, sizeof text, "%d", found);
    Report("reaped", reaped, text);
  }
  return reaped;
}

// POSIX has a shell ignore SIGINT and SIGQUIT in the fork that it makes for `&`. Nothing else marks a job.
void NoteHandler(int number, sighandler_t handler) {
  if (!reports_jobs || handler != SIG_IGN || getpid() == shell_pid) return;
  struct sigaction before {};
  if (number == SIGINT && next_sigaction(SIGINT, nullptr, &before) == 0 && before.sa_handler != SIG_IGN)
    uninterruptible_pid = getpid();
  if (number != SIGQUIT || uninterruptible_pid != getpid() || job_pid == getpid()) return;
  job_pid = getpid();
  Report("job", job_pid, program_invocation_short_name);
  Report("lacks", job_pid, last_missing);
}

// A job whose program is not installed never gets to `execve`, so only its search shows the name. Bash
// searches before it marks the job, and dash after.
int NoteLookup(const char* path, int result) {
  if (result == 0 || !reports_jobs || errno != ENOENT) return result;
  snprintf(last_missing, sizeof last_missing, "%s", job_reports::BaseName(path));
  if (job_pid == getpid() && reported_lookups++ < kMaxReportedLookups) Report("lacks", job_pid, last_missing);
  return result;
}

void ReportCommand(char* const* words) {
  char text[400] = "";
  for (size_t length = 0; *words != nullptr && length < sizeof text; words++)
    length += snprintf(text + length, sizeof text - length, "%s\t", *words);
  Report("runs", job_pid, text);
}

bool IsPreload(const char* variable) { return strncmp(variable, kPreload, kPreloadLength) == 0; }

// The library is the last entry. Bash has its own `unsetenv`, so this edits the array itself.
void TakeOwnEntry(char** variables) {
  while (*variables != nullptr && !IsPreload(*variables)) variables++;
  if (*variables == nullptr) return;
  char* separator = strrchr(*variables, ':');
  const char* entry = separator == nullptr ? *variables + kPreloadLength : separator + 1;
  if (strcmp(job_reports::BaseName(entry), job_reports::kLibrary) != 0) return;
  snprintf(own_entry, sizeof own_entry, "%s", entry);
  if (separator != nullptr) {
    *separator = '\0';
    return;
  }
  for (; *variables != nullptr; variables++) variables[0] = variables[1];
}

__attribute__((constructor)) void Start(int count, char** words, char** variables) {
  Next(next_execve, "execve");
  Next(next_sigaction, "sigaction");
  Next(next_signal, "signal");
  if (count == 0 || !job_reports::IsShell(words[0])) return;
  TakeOwnEntry(variables);
  shell_pid = getpid();
  // The default shell checks its own jobs, in src/plan/shell/jobs.ts.
  reports_jobs = HasPipe() && !(count > 3 && strstr(words[3], "tritium_note_job") != nullptr);
  // A script that is itself a job would not mark its own. A launch has no terminal that could interrupt it.
  if (reports_jobs) next_signal(SIGINT, SIG_DFL);
}

}  // namespace

extern "C" {

int execve(const char* path, char* const words[], char* const variables[]) noexcept {
  Next(next_execve, "execve");
  if (own_entry[0] == '\0' || variables == nullptr || !HasPipe()) return next_execve(path, words, variables);
  if (job_pid == getpid()) ReportCommand(words);
  bool is_needed = job_reports::IsShellScript(path);
  for (char* const* word = words; *word != nullptr && !is_needed; word++)
    is_needed = job_reports::NeedsLibrary(*word);
  fcntl(kDescriptor, F_SETFD, is_needed ? 0 : FD_CLOEXEC);
  if (!is_needed) return next_execve(path, words, variables);

  size_t count = 0, kept = 0;
  while (variables[count] != nullptr) count++;
  auto** extended = static_cast<char**>(alloca((count + 2) * sizeof(char*)));
  const char* others = "";
  for (size_t at = 0; at < count; at++) {
    if (IsPreload(variables[at])) {
      others = variables[at] + kPreloadLength;
    } else {
      extended[kept++] = variables[at];
    }
  }
  const size_t size = sizeof kPreload + strlen(others) + strlen(own_entry) + 1;
  extended[kept] = static_cast<char*>(alloca(size));
  snprintf(extended[kept], size, "%s%s%s%s", kPreload, others, *others == '\0' ? "" : ":", own_entry);
  extended[kept + 1] = nullptr;
  return next_execve(path, words, extended);
}

int kill(pid_t pid, int number) noexcept {
  const bool asks_to_end =
      number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT || number == SIGKILL;
  // A group is taken for its leader's tree, and the caller's own group for the caller's.
  if (asks_to_end && pid != -1 && HasPipe()) ReportSignalled(pid == 0 ? getpid() : abs(pid));
  return static_cast<int>(syscall(SYS_kill, pid, number));
}

int killpg(pid_t group, int number) noexcept { return kill(-group, number); }

int sigaction(int number, const struct sigaction* action, struct sigaction* before) noexcept {
  if (action != nullptr) NoteHandler(number, action->sa_handler);
  return Next(next_sigaction, "sigaction")(number, action, before);
}

sighandler_t signal(int number, sighandler_t handler) noexcept {
  NoteHandler(number, handler);
  return Next(next_signal, "signal")(number, handler);
}

int stat(const char* path, struct stat* file) noexcept {
  return NoteLookup(path, fstatat(AT_FDCWD, path, file, 0));
}

int stat64(const char* path, struct stat64* file) noexcept {
  return NoteLookup(path, fstatat64(AT_FDCWD, path, file, 0));
}

pid_t waitpid(pid_t pid, int* status, int options) { return Reap(pid, status, options, nullptr); }
pid_t wait3(int* status, int options, rusage* usage) noexcept { return Reap(-1, status, options, usage); }

}  // extern "C"
