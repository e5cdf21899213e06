// A library for LD_PRELOAD that keeps a run from writing into its project. The run's own folder links to the
// project's files and folders. Each link passes for what it leads to, so that a walk finds every file and a
// resolved path stays in the run's folder. Just before a change, project_links.cc replaces the link. This is
// loaded into programs that bring their own libstdc++, so it must use only the C library.

// With these, the headers would rename or inline the functions that are defined here.
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "project_links.h"

namespace {

using namespace links;

// Returns the flags without `no_follow`, if the path is a link that passes for what it leads to.
int Following(int folder, const char* path, int flags, int no_follow = O_NOFOLLOW) {
  return (flags & no_follow) != 0 && KindOf(folder, path) != Kind::kNone ? flags & ~no_follow : flags;
}

int StatAsFile(int folder, const char* path, void* stats, int flags = AT_SYMLINK_NOFOLLOW) {
  return Stat(folder, path, stats, Following(folder, path, flags, AT_SYMLINK_NOFOLLOW));
}

// Lists links as what they pass for, and leaves out `.tritium/`, at which `find .` would fail.
template <typename Entry>
Entry* ReadEntry(DIR* folder, Entry* (*read)(DIR*)) {
  Entry* entry = read(folder);
  if (entry != nullptr && IsPrivateFolder(dirfd(folder), entry->d_name)) entry = read(folder);
  if (entry == nullptr || entry->d_type != DT_LNK) return entry;
  const Kind kind = KindOf(dirfd(folder), entry->d_name);
  if (kind != Kind::kNone) entry->d_type = kind == Kind::kFile ? DT_REG : DT_DIR;
  return entry;
}

// `find` and `rm` go back up a deep tree by `..`, which must lead out of a linked folder as they came in.
const char* ParentInRun(int folder, const char* path, char (&above)[PATH_MAX + 1]) {
  char own[PATH_MAX];
  if (folder == AT_FDCWD || strcmp(path, "..") != 0 || !PathInRun(folder, own)) return path;
  Split(own, above);
  return above;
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

int FlagsOf(const char* mode) {
  if (mode[0] == 'w') return O_WRONLY | O_CREAT | O_TRUNC | (strchr(mode, 'x') == nullptr ? 0 : O_EXCL);
  if (mode[0] == 'a') return O_WRONLY;
  return strchr(mode, '+') != nullptr ? O_RDWR : O_RDONLY;
}

template <typename Function>
Function Next(Function& known, const char* name) {
  if (__atomic_load_n(&known, __ATOMIC_RELAXED) == nullptr) {
    __atomic_store_n(&known, reinterpret_cast<Function>(dlsym(RTLD_NEXT, name)), __ATOMIC_RELAXED);
  }
  return known;
}

// A hard link to one of the project's files is a copy instead.
int LinkOrCopy(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  if (!PrepareCreation(to_folder, to)) return -1;
  if (IsProjectFile(from_folder, from)) return Copy(from_folder, from, to_folder, to) ? 0 : -1;
  return static_cast<int>(syscall(SYS_linkat, from_folder, from, to_folder, to, flags));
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
    if (!PrepareOpen(folder, path, flags)) return -1;                                 \
    char above[PATH_MAX + 1];                                                         \
    path = ParentInRun(folder, path, above);                                          \
    return Next(next, #name)(UNPACK arguments, Following(folder, path, flags), mode); \
  }

// clang-format off
WRAP_OPEN(open, AT_FDCWD, (const char* path), (path))
WRAP_OPEN(open64, AT_FDCWD, (const char* path), (path))
WRAP_OPEN(openat, folder, (int folder, const char* path), (folder, path))
WRAP_OPEN(openat64, folder, (int folder, const char* path), (folder, path))
WRAP(int, -1, __open_2, (const char* path, int flags), (path, Following(AT_FDCWD, path, flags)),
     PrepareOpen(AT_FDCWD, path, flags))
WRAP(int, -1, __open64_2, (const char* path, int flags), (path, Following(AT_FDCWD, path, flags)),
     PrepareOpen(AT_FDCWD, path, flags))
WRAP(int, -1, __openat_2, (int at, const char* path, int flags), (at, path, Following(at, path, flags)),
     PrepareOpen(at, path, flags))
WRAP(int, -1, __openat64_2, (int at, const char* path, int flags), (at, path, Following(at, path, flags)),
     PrepareOpen(at, path, flags))
WRAP(int, -1, creat, (const char* path, mode_t mode), (path, mode), PrepareOpen(AT_FDCWD, path, O_TRUNC))
WRAP(int, -1, creat64, (const char* path, mode_t mode), (path, mode), PrepareOpen(AT_FDCWD, path, O_TRUNC))
WRAP(int, -1, truncate, (const char* path, off_t size) noexcept, (path, size), PrepareOpen(AT_FDCWD, path, O_WRONLY))
WRAP(int, -1, truncate64, (const char* path, off64_t size) noexcept, (path, size), PrepareOpen(AT_FDCWD, path, O_WRONLY))
WRAP(FILE*, nullptr, fopen, (const char* path, const char* mode), (path, mode), PrepareOpen(AT_FDCWD, path, FlagsOf(mode)))
WRAP(FILE*, nullptr, fopen64, (const char* path, const char* mode), (path, mode), PrepareOpen(AT_FDCWD, path, FlagsOf(mode)))
WRAP(FILE*, nullptr, freopen, (const char* path, const char* mode, FILE* file), (path, mode, file),
     path == nullptr || PrepareOpen(AT_FDCWD, path, FlagsOf(mode)))
WRAP(FILE*, nullptr, freopen64, (const char* path, const char* mode, FILE* file), (path, mode, file),
     path == nullptr || PrepareOpen(AT_FDCWD, path, FlagsOf(mode)))

WRAP(int, -1, mkdir, (const char* path, mode_t mode) noexcept, (path, mode), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, mkdirat, (int at, const char* path, mode_t mode) noexcept, (at, path, mode), PrepareCreation(at, path))
WRAP(int, -1, symlink, (const char* text, const char* path) noexcept, (text, path), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, symlinkat, (const char* text, int at, const char* path) noexcept, (text, at, path), PrepareCreation(at, path))
WRAP(char*, nullptr, mkdtemp, (char* path) noexcept, (path), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, mkstemp, (char* path), (path), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, mkstemp64, (char* path), (path), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, mkostemp, (char* path, int flags), (path, flags), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, mkostemp64, (char* path, int flags), (path, flags), PrepareCreation(AT_FDCWD, path))
WRAP(int, -1, unlink, (const char* path) noexcept, (path), PrepareRemoval(AT_FDCWD, path))
WRAP(int, -1, rmdir, (const char* path) noexcept, (path), PrepareRemoval(AT_FDCWD, path, true))
WRAP(int, -1, remove, (const char* path) noexcept, (path), PrepareRemoval(AT_FDCWD, path, true))
WRAP(int, -1, unlinkat, (int at, const char* path, int flags) noexcept, (at, path, flags),
     PrepareRemoval(at, path, (flags & AT_REMOVEDIR) != 0))
WRAP(int, -1, rename, (const char* from, const char* to) noexcept, (from, to),
     PrepareMove(AT_FDCWD, from) && PrepareRemoval(AT_FDCWD, to))
WRAP(int, -1, renameat, (int from_at, const char* from, int to_at, const char* to) noexcept, (from_at, from, to_at, to),
     PrepareMove(from_at, from) && PrepareRemoval(to_at, to))
WRAP(int, -1, renameat2, (int from_at, const char* from, int to_at, const char* to, unsigned flags) noexcept,
     (from_at, from, to_at, to, flags), PrepareMove(from_at, from) && PrepareRemoval(to_at, to))
WRAP(int, -1, chdir, (const char* path) noexcept, (path), PrepareEntering(AT_FDCWD, path))
WRAP(int, -1, fchdir, (int at) noexcept, (at), PrepareEntering(at, "."))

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
int link(const char* from, const char* to) noexcept { return LinkOrCopy(AT_FDCWD, from, AT_FDCWD, to, 0); }
int linkat(int from_at, const char* from, int to_at, const char* to, int flags) noexcept { return LinkOrCopy(from_at, from, to_at, to, flags); }
}
// clang-format on

extern "C" int statx(int at, const char* path, int flags, unsigned mask, struct statx* stats) noexcept {
  return static_cast<int>(
      syscall(SYS_statx, at, path, Following(at, path, flags, AT_SYMLINK_NOFOLLOW), mask, stats));
}

extern "C" dirent* readdir(DIR* folder) {
  static dirent* (*next)(DIR*);
  return ReadEntry(folder, Next(next, "readdir"));
}

extern "C" dirent64* readdir64(DIR* folder) {
  static dirent64* (*next)(DIR*);
  return ReadEntry(folder, Next(next, "readdir64"));
}

extern "C" char* realpath(const char* path, char* resolved) noexcept {
  static char* (*next)(const char*, char*);
  if (path != nullptr && KindOf(AT_FDCWD, path) == Kind::kFile) return ResolveAsFile(path, resolved);
  // dlsym may find the oldest version of `realpath`, which needs a buffer.
  char real[PATH_MAX] = "";
  const bool exists = Next(next, "realpath")(path, real) != nullptr;
  if (exists) MapToRun(real);
  // Some programs read how far it got.
  if (resolved != nullptr) strcpy(resolved, real);
  if (!exists) return nullptr;
  return resolved == nullptr ? strdup(real) : resolved;
}
