// A library for LD_PRELOAD that keeps a one-line run from writing into its project. The run's folder links to
// the project's files. Just before a program opens such a link for writing, it is replaced by a copy of the
// file. Until then it passes for that file, so that a program which resolves its paths stays in the run's
// folder. This is loaded into programs that bring their own libstdc++, so it must use only the C library.

// With these, the headers would rename or inline the functions that are defined here.
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

// Every link from a run's folder to its project leads through this folder.
constexpr char kProjectLink[] = ".tritium/project/";
constexpr size_t kCopyBytes = 1 << 30;

// Closes its descriptor without changing errno.
struct File {
  const int fd;

  File(int folder, const char* path, int flags, mode_t mode = 0)
      : fd(static_cast<int>(syscall(SYS_openat, folder, path, flags | O_CLOEXEC | O_LARGEFILE, mode))) {}
  File(const File&) = delete;
  ~File() {
    const int error = errno;
    if (fd >= 0) close(fd);
    errno = error;
  }
};

bool LeadsToProject(int folder, const char* path) {
  char target[PATH_MAX];
  const ssize_t length = readlinkat(folder, path, target, sizeof target);
  return length > 0 && memmem(target, length, kProjectLink, sizeof kProjectLink - 1) != nullptr;
}

int Stat(int folder, const char* path, void* stats, int flags) {
  return static_cast<int>(syscall(SYS_newfstatat, folder, path, stats, flags));
}

// Whether the path is a link to a regular file of the project. It leaves errno alone.
bool IsLinkedFile(int folder, const char* path) {
  const int error = errno;
  struct stat64 stats {};
  const bool is_file =
      LeadsToProject(folder, path) && Stat(folder, path, &stats, 0) == 0 && S_ISREG(stats.st_mode);
  errno = error;
  return is_file;
}

// Returns the flags without `no_follow`, if the path is a link that passes for its file.
int Following(int folder, const char* path, int flags, int no_follow = O_NOFOLLOW) {
  return (flags & no_follow) != 0 && IsLinkedFile(folder, path) ? flags & ~no_follow : flags;
}

int StatAsFile(int folder, const char* path, void* stats, int flags = AT_SYMLINK_NOFOLLOW) {
  return Stat(folder, path, stats, Following(folder, path, flags, AT_SYMLINK_NOFOLLOW));
}

// Writes the path of the folder that holds `path` to `above`, and returns the name in it.
const char* Split(const char* path, char (&above)[PATH_MAX + 1]) {
  const char* slash = strrchr(path, '/');
  const char* name = slash == nullptr ? path : slash + 1;
  snprintf(above, sizeof above, "%.*s.", static_cast<int>(name - path), path);
  return name;
}

// `realpath` for a linked file: it resolves only the folder.
char* ResolveAsFile(const char* path, char* resolved) {
  char above[PATH_MAX + 1];
  const char* name = Split(path, above);
  char* folder = canonicalize_file_name(above);
  if (folder == nullptr) return nullptr;
  const bool fits = snprintf(above, sizeof above, "%s/%s", folder, name) < PATH_MAX;
  free(folder);
  if (fits) return resolved == nullptr ? strdup(above) : strcpy(resolved, above);
  errno = ENAMETOOLONG;
  return nullptr;
}

bool CopyBytes(int from, int to) {
  if (ioctl(to, FICLONE, from) == 0) return true;
  for (;;) {
    const ssize_t sent = sendfile64(to, from, nullptr, kCopyBytes);
    if (sent == 0) return fsync(to) == 0;
    if (sent < 0 && errno != EINTR) return false;
  }
}

bool ReplaceLink(int parent, const char* name, bool needs_bytes) {
  struct stat64 original {};
  if (Stat(parent, name, &original, 0) != 0) return errno == ENOENT && unlinkat(parent, name, 0) == 0;
  if (!S_ISREG(original.st_mode)) return true;
  char temporary[64];
  snprintf(temporary, sizeof temporary, ".tritium-copy-%ld", syscall(SYS_gettid));
  const File copy(parent, temporary, O_WRONLY | O_CREAT | O_TRUNC, original.st_mode & 0777);
  const bool is_copied =
      copy.fd >= 0 && (!needs_bytes || CopyBytes(File(parent, name, O_RDONLY).fd, copy.fd));
  if (is_copied && renameat(parent, temporary, parent, name) == 0) return true;
  const int error = errno;
  unlinkat(parent, temporary, 0);
  errno = error;
  return false;
}

// Returns false, with errno set, if a write to the path would still reach the project.
bool MakeOwn(int folder, const char* path, int flags) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  if (!writes || (flags & (O_EXCL | O_PATH)) != 0) return true;
  const int error = errno;
  if (LeadsToProject(folder, path)) {
    char above[PATH_MAX + 1];
    const char* name = Split(path, above);
    const File parent(folder, above, O_RDONLY | O_DIRECTORY);
    if (parent.fd < 0) return false;
    // Several ranks may open one file at once, and all must get the same copy.
    while (flock(parent.fd, LOCK_EX) != 0 && errno == EINTR) continue;
    if (LeadsToProject(parent.fd, name) && !ReplaceLink(parent.fd, name, (flags & O_TRUNC) == 0))
      return false;
  }
  errno = error;
  return true;
}

int FlagsOf(const char* mode) {
  if (mode[0] == 'w') return O_WRONLY | O_TRUNC | (strchr(mode, 'x') == nullptr ? 0 : O_EXCL);
  return mode[0] == 'a' || strchr(mode, '+') != nullptr ? O_RDWR : O_RDONLY;
}

template <typename Function>
Function Next(Function& known, const char* name) {
  if (__atomic_load_n(&known, __ATOMIC_RELAXED) == nullptr) {
    __atomic_store_n(&known, reinterpret_cast<Function>(dlsym(RTLD_NEXT, name)), __ATOMIC_RELAXED);
  }
  return known;
}

}  // namespace

#define UNPACK(...) __VA_ARGS__

// Defines a function that calls the C library's own once `is_own` holds.
#define WRAP(Result, failure, name, parameters, arguments, is_own) \
  extern "C" Result name parameters {                              \
    static Result(*next) parameters;                               \
    return (is_own) ? Next(next, #name) arguments : failure;       \
  }

// The same for `open` and its kin, whose last argument is there only if they may create a file.
#define WRAP_OPEN(name, folder, parameters, arguments)                                \
  extern "C" int name(UNPACK parameters, int flags, ...) {                            \
    static int (*next)(UNPACK parameters, int, ...);                                  \
    va_list rest;                                                                     \
    va_start(rest, flags);                                                            \
    const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;  \
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;                           \
    va_end(rest);                                                                     \
    if (!MakeOwn(folder, path, flags)) return -1;                                     \
    return Next(next, #name)(UNPACK arguments, Following(folder, path, flags), mode); \
  }

// clang-format off
WRAP_OPEN(open, AT_FDCWD, (const char* path), (path))
WRAP_OPEN(open64, AT_FDCWD, (const char* path), (path))
WRAP_OPEN(openat, folder, (int folder, const char* path), (folder, path))
WRAP_OPEN(openat64, folder, (int folder, const char* path), (folder, path))
WRAP(int, -1, __open_2, (const char* path, int flags), (path, Following(AT_FDCWD, path, flags)),
     MakeOwn(AT_FDCWD, path, flags))
WRAP(int, -1, __open64_2, (const char* path, int flags), (path, Following(AT_FDCWD, path, flags)),
     MakeOwn(AT_FDCWD, path, flags))
WRAP(int, -1, __openat_2, (int at, const char* path, int flags), (at, path, Following(at, path, flags)),
     MakeOwn(at, path, flags))
WRAP(int, -1, __openat64_2, (int at, const char* path, int flags), (at, path, Following(at, path, flags)),
     MakeOwn(at, path, flags))
WRAP(int, -1, creat, (const char* path, mode_t mode), (path, mode), MakeOwn(AT_FDCWD, path, O_TRUNC))
WRAP(int, -1, creat64, (const char* path, mode_t mode), (path, mode), MakeOwn(AT_FDCWD, path, O_TRUNC))
WRAP(int, -1, truncate, (const char* path, off_t size) noexcept, (path, size), MakeOwn(AT_FDCWD, path, O_RDWR))
WRAP(int, -1, truncate64, (const char* path, off64_t size) noexcept, (path, size), MakeOwn(AT_FDCWD, path, O_RDWR))
WRAP(FILE*, nullptr, fopen, (const char* path, const char* mode), (path, mode), MakeOwn(AT_FDCWD, path, FlagsOf(mode)))
WRAP(FILE*, nullptr, fopen64, (const char* path, const char* mode), (path, mode), MakeOwn(AT_FDCWD, path, FlagsOf(mode)))
WRAP(FILE*, nullptr, freopen, (const char* path, const char* mode, FILE* file), (path, mode, file),
     path == nullptr || MakeOwn(AT_FDCWD, path, FlagsOf(mode)))
WRAP(FILE*, nullptr, freopen64, (const char* path, const char* mode, FILE* file), (path, mode, file),
     path == nullptr || MakeOwn(AT_FDCWD, path, FlagsOf(mode)))

// A program that was built for a glibc before 2.33 calls those with an `x`.
extern "C" {
int lstat(const char* path, struct stat* stats) noexcept { return StatAsFile(AT_FDCWD, path, stats); }
int lstat64(const char* path, struct stat64* stats) noexcept { return StatAsFile(AT_FDCWD, path, stats); }
int __lxstat(int, const char* path, struct stat* stats) noexcept { return StatAsFile(AT_FDCWD, path, stats); }
int __lxstat64(int, const char* path, struct stat64* stats) noexcept { return StatAsFile(AT_FDCWD, path, stats); }
int fstatat(int at, const char* path, struct stat* stats, int flags) noexcept { return StatAsFile(at, path, stats, flags); }
int fstatat64(int at, const char* path, struct stat64* stats, int flags) noexcept { return StatAsFile(at, path, stats, flags); }
int __fxstatat(int, int at, const char* path, struct stat* stats, int flags) noexcept { return StatAsFile(at, path, stats, flags); }
int __fxstatat64(int, int at, const char* path, struct stat64* stats, int flags) noexcept { return StatAsFile(at, path, stats, flags); }
}
// clang-format on

extern "C" char* realpath(const char* path, char* resolved) noexcept {
  static char* (*next)(const char*, char*);
  if (IsLinkedFile(AT_FDCWD, path)) return ResolveAsFile(path, resolved);
  // dlsym may find the oldest version of `realpath`, which needs a buffer.
  return resolved == nullptr ? canonicalize_file_name(path) : Next(next, "realpath")(path, resolved);
}
