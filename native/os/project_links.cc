// All that this does to files goes straight to the kernel, past the functions of own_writes.cc. Nothing here
// allocates after the library is loaded, since it may run after vfork.
#include "project_links.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace links {
namespace {

// Every link from a run's folder to its project leads through this folder. The link's text ends in a slash if
// it passes for a folder, and starts with `./` if it is an input that the run may not change.
constexpr char kProjectLink[] = ".tritium/project/";
constexpr size_t kCopyBytes = 1 << 30;

// The lines of TRITIUM_LINKS, which src/daemon/sources/own-writes.ts sets.
struct Run {
  const char* folder = nullptr;
  const char* project = nullptr;
  long created_ms = 0;
  const char* linked_folders = "";  // A line for each: `+`, or `=` if it is frozen, and its path.
} run;

// The guard has the stage's environment, but isolates it by the paths as they really are.
bool is_guard = false;

__attribute__((constructor)) void ReadRun() {
  is_guard = strcmp(program_invocation_short_name, "tritium-guard") == 0;
  const char* given = is_guard ? nullptr : getenv("TRITIUM_LINKS");
  char* rest = given == nullptr ? nullptr : strdup(given);
  const Run read{strsep(&rest, "\n"), strsep(&rest, "\n"), rest == nullptr ? 0 : strtol(rest, &rest, 10),
                 rest};
  if (rest != nullptr) run = read;
}

struct KeptErrno {
  const int error = errno;
  ~KeptErrno() { errno = error; }
};

// Closes its descriptor without changing errno.
struct File {
  const int fd;

  File(int folder, const char* path, int flags, mode_t mode = 0)
      : fd(static_cast<int>(syscall(SYS_openat, folder, path, flags | O_CLOEXEC | O_LARGEFILE, mode))) {}
  File(const File&) = delete;
  ~File() {
    const KeptErrno kept;
    if (fd >= 0) close(fd);
  }
};

bool Fail(int error) {
  errno = error;
  return false;
}

bool IsSameEntry(int folder, const char* path, const char* other, int flags) {
  struct stat64 left {
  }, right{};
  return Stat(folder, path, &left, flags) == 0 && Stat(AT_FDCWD, other, &right, flags) == 0 &&
         left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}

// Returns the rest of `path` if it is below `folder`.
const char* Below(const char* folder, const char* path) {
  const size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : nullptr;
}

// The path within the project that a link's text, or a real path under the relay, stands for.
const char* AfterRelay(const char* path) {
  const char* relay = run.project == nullptr ? nullptr : strstr(path, kProjectLink);
  return relay == nullptr ? nullptr : Below(run.project + 1, relay + sizeof kProjectLink - 1);
}

struct Link {
  char text[PATH_MAX] = "";

  Link(int folder, const char* path) {
    const KeptErrno kept;
    const ssize_t length = is_guard ? 0 : readlinkat(folder, path, text, sizeof text - 1);
    text[length > 0 ? length : 0] = '\0';
  }
  bool LeadsToProject() const { return strstr(text, kProjectLink) != nullptr; }
  bool IsFrozen() const { return strncmp(text, "./", 2) == 0; }
  bool IsToFolder() const { return AfterRelay(text) != nullptr && text[strlen(text) - 1] == '/'; }
};

// Where a real path lies in the project, if that is in a folder that is linked whole.
struct Place {
  const char* path = nullptr;
  bool is_frozen = false;

  explicit Place(const char* real) {
    if (run.project == nullptr) return;
    const char* relayed = AfterRelay(real);
    const char* inside = relayed != nullptr ? relayed : Below(run.project, real);
    for (const char* line = run.linked_folders; inside != nullptr && *line == '\n' && path == nullptr;) {
      const size_t length = strcspn(line + 2, "\n");
      if (strncmp(inside, line + 2, length) == 0 && (inside[length] == '/' || inside[length] == '\0')) {
        // A namespace shows the run's folder at the project's path.
        if (relayed == nullptr && IsSameEntry(AT_FDCWD, run.project, run.folder, 0)) return;
        path = inside;
        is_frozen = line[1] == '=';
      }
      line += 2 + length;
    }
  }
};

const char* RealPath(int fd, char (&real)[PATH_MAX]) {
  char entry[32];
  snprintf(entry, sizeof entry, "/proc/self/fd/%d", fd);
  const ssize_t length = readlink(entry, real, sizeof real - 1);
  real[length > 0 ? length : 0] = '\0';
  return real;
}

bool CopyBytes(int from, int to) {
  if (ioctl(to, FICLONE, from) == 0) return true;
  for (;;) {
    const ssize_t sent = sendfile64(to, from, nullptr, kCopyBytes);
    if (sent == 0) return fsync(to) == 0;
    if (sent < 0 && errno != EINTR) return false;
  }
}

bool Rename(int folder, const char* from, const char* to, unsigned flags = 0) {
  return syscall(SYS_renameat2, folder, from, folder, to, flags) == 0;
}

bool Unlink(int folder, const char* name) { return syscall(SYS_unlinkat, folder, name, 0) == 0; }

// Makes a new file, or leaves none.
bool MakeCopy(int from_folder, const char* from, int to_folder, const char* to, bool needs_bytes) {
  struct stat64 original {};
  if (Stat(from_folder, from, &original, 0) != 0) return false;
  const File copy(to_folder, to, O_WRONLY | O_CREAT | O_EXCL, original.st_mode & 0777);
  if (copy.fd < 0) return false;
  if (!needs_bytes || CopyBytes(File(from_folder, from, O_RDONLY).fd, copy.fd)) return true;
  const KeptErrno kept;
  Unlink(to_folder, to);
  return false;
}

// A link's folder, locked, since several ranks may replace one link at once and all must get the same copy.
struct Replacement {
  char above[PATH_MAX + 1];
  const char* const name;
  const File parent;
  // The tilde makes it a junk file, which is neither an output nor a change to an input.
  char temporary[64];

  Replacement(int folder, const char* path)
      : name(Split(path, above)), parent(folder, above, O_RDONLY | O_DIRECTORY) {
    snprintf(temporary, sizeof temporary, ".tritium-copy-%ld~", syscall(SYS_gettid));
    while (flock(parent.fd, LOCK_EX) != 0 && errno == EINTR) continue;
  }
};

// Replaces a link to a file by a copy.
bool CopyFile(int folder, const char* path, bool needs_bytes) {
  const Replacement at(folder, path);
  const int parent = at.parent.fd;
  if (parent < 0) return false;
  if (!Link(parent, at.name).LeadsToProject()) return true;
  struct stat64 original {};
  if (Stat(parent, at.name, &original, 0) != 0) return errno == ENOENT && Unlink(parent, at.name);
  if (!S_ISREG(original.st_mode)) return true;
  Unlink(parent, at.temporary);
  return MakeCopy(parent, at.name, parent, at.temporary, needs_bytes) &&
         Rename(parent, at.temporary, at.name);
}

// Fills `mirror` with a link for each entry of the folder that `link` leads to.
bool LinkEntries(int original, const Link& link, int mirror) {
  alignas(dirent64) char entries[8192];
  for (long length = 0; (length = syscall(SYS_getdents64, original, entries, sizeof entries)) != 0;) {
    if (length < 0) return false;
    for (long at = 0; at < length; at += reinterpret_cast<dirent64*>(entries + at)->d_reclen) {
      const char* name = reinterpret_cast<dirent64*>(entries + at)->d_name;
      if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
      struct stat64 stats {};
      const bool is_folder = Stat(original, name, &stats, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(stats.st_mode);
      char text[PATH_MAX];
      if (snprintf(text, sizeof text, "../%s%s%s", link.text, name, is_folder ? "/" : "") >= PATH_MAX)
        return Fail(ENAMETOOLONG);
      if (syscall(SYS_symlinkat, text, mirror, name) != 0) return false;
    }
  }
  return true;
}

// Replaces a link to a folder by a real folder with a link for each entry.
bool MirrorFolder(int folder, const char* path) {
  const Replacement at(folder, path);
  const int parent = at.parent.fd;
  if (parent < 0) return false;
  const Link link(parent, at.name);
  if (!link.IsToFolder()) return true;
  const File original(parent, at.name, O_RDONLY | O_DIRECTORY);
  struct stat64 stats {};
  if (Stat(original.fd, "", &stats, AT_EMPTY_PATH) != 0 ||
      syscall(SYS_mkdirat, parent, at.temporary, stats.st_mode | S_IRWXU) != 0 ||
      !LinkEntries(original.fd, link, File(parent, at.temporary, O_PATH).fd)) {
    return false;
  }
  if (Rename(parent, at.temporary, at.name, RENAME_EXCHANGE)) return Unlink(parent, at.temporary);
  // NFS cannot exchange two names.
  return Unlink(parent, at.name) && Rename(parent, at.temporary, at.name);
}

// Mirrors each linked folder that the path passes through, and with `includes_last` the one that it names.
bool MirrorAlong(int folder, const char* path, bool includes_last) {
  char part[PATH_MAX];
  if (run.project == nullptr || snprintf(part, sizeof part, "%s", path) >= PATH_MAX) return true;
  for (char* end = part; *end != '\0';) {
    end = strchrnul(end + 1, '/');
    if (*end == '\0' && !includes_last) break;
    const char cut = *end;
    *end = '\0';
    const Link link(folder, part);
    if (link.IsToFolder() && !link.IsFrozen() && !MirrorFolder(folder, part)) return false;
    *end = cut;
  }
  return true;
}

// A program such as `rm -r` holds a linked folder open, and names files relative to it. Its descriptor is
// made to stand for the folder's mirror.
bool MirrorOpenFolder(int folder) {
  char real[PATH_MAX];
  const Place place(RealPath(folder, real));
  if (place.path == nullptr || place.is_frozen) return true;
  if (!MapToRun(real) || !MirrorAlong(AT_FDCWD, real, true)) return false;
  const File mirror(AT_FDCWD, real, O_RDONLY | O_DIRECTORY);
  if (mirror.fd < 0 || Place(RealPath(mirror.fd, real)).path != nullptr) return Fail(EROFS);
  return dup3(mirror.fd, folder, (fcntl(folder, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0) >= 0;
}

// Makes the folder that holds the path, or with `includes_last` the path itself, the run's own.
bool MakeOwn(int folder, const char* path, bool includes_last = false) {
  const bool is_held_open = folder != AT_FDCWD && path[0] != '/' && run.project != nullptr;
  return (!is_held_open || MirrorOpenFolder(folder)) && MirrorAlong(folder, path, includes_last);
}

// Whether the path is data of a frozen folder. Locks, and the caches that a run adds there, are not.
bool IsFrozenData(int folder, const char* path) {
  struct stat64 stats {};
  if (strstr(run.linked_folders, "\n=") == nullptr || Stat(folder, path, &stats, AT_SYMLINK_NOFOLLOW) != 0 ||
      stats.st_size == 0 ||
      stats.st_ctim.tv_sec * 1000 + stats.st_ctim.tv_nsec / 1'000'000 > run.created_ms) {
    return false;
  }
  char real[PATH_MAX];
  return Place(RealPath(File(folder, path, O_PATH | O_NOFOLLOW).fd, real)).is_frozen;
}

bool Exists(int folder, const char* path) {
  struct stat64 stats {};
  return Stat(folder, path, &stats, AT_SYMLINK_NOFOLLOW) == 0;
}

}  // namespace

int Stat(int folder, const char* path, void* stats, int flags) {
  return static_cast<int>(syscall(SYS_newfstatat, folder, path, stats, flags));
}

const char* Split(const char* path, char (&above)[PATH_MAX + 1]) {
  const char* slash = strrchr(path, '/');
  const char* name = slash == nullptr ? path : slash + 1;
  snprintf(above, sizeof above, "%.*s.", static_cast<int>(name - path), path);
  return name;
}

Kind KindOf(int folder, const char* path) {
  const KeptErrno kept;
  Link link(folder, path);
  struct stat64 stats {};
  if (!link.LeadsToProject() || Stat(folder, path, &stats, 0) != 0) return Kind::kNone;
  if (S_ISREG(stats.st_mode)) return Kind::kFile;
  if (!link.IsToFolder()) return Kind::kNone;
  // A link that was moved stays a link, since what is opened through it could not be traced back to it.
  link.text[strlen(link.text) - 1] = '\0';
  if (Place(link.text).path == nullptr) return Kind::kNone;
  char home[PATH_MAX];
  const bool fits = snprintf(home, sizeof home, "%s/%s", run.folder, AfterRelay(link.text)) < PATH_MAX;
  return fits && IsSameEntry(folder, path, home, AT_SYMLINK_NOFOLLOW) ? Kind::kFolder : Kind::kNone;
}

bool IsPrivateFolder(int folder, const char* name) {
  const KeptErrno kept;
  return run.folder != nullptr && strcmp(name, ".tritium") == 0 && IsSameEntry(folder, ".", run.folder, 0);
}

bool PrepareOpen(int folder, const char* path, int flags) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  if ((flags & O_PATH) != 0 || (flags & O_TMPFILE) == O_TMPFILE) return true;
  if (!writes || (flags & O_EXCL) != 0) return (flags & O_CREAT) == 0 || PrepareCreation(folder, path);
  // SQLite and memory maps open for update what they only read. A write to an input is noticed in any case.
  const bool may_only_read = (flags & O_ACCMODE) == O_RDWR && (flags & (O_TRUNC | O_APPEND)) == 0;
  if (!may_only_read && IsFrozenData(folder, path)) return Fail(EROFS);
  if (!MakeOwn(folder, path)) return false;
  const Link link(folder, path);
  return !link.LeadsToProject() || (may_only_read && link.IsFrozen()) ||
         CopyFile(folder, path, (flags & O_TRUNC) == 0);
}

bool PrepareCreation(int folder, const char* path) { return Exists(folder, path) || MakeOwn(folder, path); }

bool PrepareRemoval(int folder, const char* path, bool is_folder) {
  if (IsFrozenData(folder, path)) return Fail(EROFS);
  return MakeOwn(folder, path, is_folder);
}

// A link would lead nowhere from another folder, and is not sealed.
bool PrepareMove(int folder, const char* path) {
  return PrepareRemoval(folder, path) &&
         (KindOf(folder, path) != Kind::kFile || CopyFile(folder, path, true));
}

bool PrepareEntering(int folder, const char* path) { return MakeOwn(folder, path, true); }

bool IsProjectFile(int folder, const char* path) {
  char real[PATH_MAX];
  struct stat64 stats {};
  return KindOf(folder, path) == Kind::kFile ||
         (Stat(folder, path, &stats, 0) == 0 && S_ISREG(stats.st_mode) &&
          Place(RealPath(File(folder, path, O_PATH).fd, real)).path != nullptr);
}

bool Copy(int from_folder, const char* from, int to_folder, const char* to) {
  return MakeCopy(from_folder, from, to_folder, to, true);
}

bool MapToRun(char (&real)[PATH_MAX]) {
  const Place place(real);
  char mapped[PATH_MAX];
  if (place.path == nullptr || snprintf(mapped, sizeof mapped, "%s/%s", run.folder, place.path) >= PATH_MAX)
    return false;
  strcpy(real, mapped);
  return true;
}

bool PathInRun(int folder, char (&path)[PATH_MAX]) {
  RealPath(folder, path);
  return MapToRun(path);
}

}  // namespace links
