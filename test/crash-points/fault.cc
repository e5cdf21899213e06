// Preloaded into every process of a run, it kills or fails the Nth write, sync or rename below one folder.
// strace counts calls thread by thread, and cannot tell a file's write from a socket's, so it cannot number these.
//
// Calls are numbered within each stretch: from the daemon's start to the first stage, then from each stage's first
// guard to the next stage's. One run can therefore take a fault in every stretch.
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

// Shared by all of the processes, through a file.
struct Position {
  std::atomic<int> calls;
  char stage[64];
};

Position* position = nullptr;
const char* folder = nullptr;
char journal[PATH_MAX];
int chosen_call = 0;
int chosen_error = 0;  // With none, the caller is killed.
bool notes_every_call = false;

__attribute__((constructor)) void Join() {
  const char* control = getenv("FAULT_CONTROL");
  folder = getenv("FAULT_FOLDER");
  const int file = control && folder ? open(control, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return;
  position = static_cast<Position*>(mmap(nullptr, sizeof(Position), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  snprintf(journal, sizeof journal, "%s.calls", control);
  chosen_call = atoi(getenv("FAULT_CALL"));
  chosen_error = atoi(getenv("FAULT_ERRNO"));
  notes_every_call = chosen_call == 0;
  const char* stage = getenv("TRITIUM_STAGE");
  if (stage == nullptr || strcmp(stage, position->stage) == 0) return;
  snprintf(position->stage, sizeof position->stage, "%s", stage);
  position->calls = 0;
}

void Note(int number, const char* call, const char* path) {
  char line[2 * PATH_MAX];
  const int length = snprintf(line, sizeof line, "%s\t%d\t%s\t%s\n", position->stage, number, call, path);
  const int file = open(journal, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  syscall(SYS_write, file, line, length);
  close(file);
}

// `fd` is the file, or with `name` the folder that the name is relative to.
bool Fails(const char* call, int fd, const char* name = "") {
  if (position == nullptr) return false;
  char link[32], path[PATH_MAX] = {};
  fd == AT_FDCWD ? snprintf(link, sizeof link, "/proc/self/cwd") : snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  const ssize_t length = name[0] == '/' ? 0 : readlink(link, path, sizeof path - 1);
  if (length < 0) return false;
  snprintf(path + length, sizeof path - length, length > 0 && name[0] ? "/%s" : "%s", name);
  if (strncmp(path, folder, strlen(folder)) != 0) return false;
  const int number = ++position->calls;
  if (number == chosen_call || notes_every_call) Note(number, call, path);
  if (number != chosen_call) return false;
  if (chosen_error == 0) kill(getpid(), SIGKILL);
  errno = chosen_error;
  return true;
}

}  // namespace

#define INTERCEPT(Result, call, parameters, arguments, ...)                        \
  extern "C" Result call parameters {                                              \
    static const auto real = reinterpret_cast<Result(*) parameters>(dlsym(RTLD_NEXT, #call)); \
    return Fails(#call, __VA_ARGS__) ? -1 : real arguments;                        \
  }

INTERCEPT(ssize_t, write, (int fd, const void* bytes, size_t count), (fd, bytes, count), fd)
INTERCEPT(ssize_t, writev, (int fd, const iovec* parts, int count), (fd, parts, count), fd)
INTERCEPT(ssize_t, pwrite, (int fd, const void* bytes, size_t count, off_t at), (fd, bytes, count, at), fd)
INTERCEPT(ssize_t, pwrite64, (int fd, const void* bytes, size_t count, off64_t at), (fd, bytes, count, at), fd)
INTERCEPT(int, fsync, (int fd), (fd), fd)
INTERCEPT(int, fdatasync, (int fd), (fd), fd)
INTERCEPT(int, rename, (const char* from, const char* to), (from, to), AT_FDCWD, to)
INTERCEPT(int, renameat, (int at, const char* from, int to_at, const char* to), (at, from, to_at, to), to_at, to)
INTERCEPT(int, link, (const char* from, const char* to), (from, to), AT_FDCWD, to)
