#pragma once

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace guard {

// Owns a file descriptor, which is negative if the call that should have made it failed.
class Fd {
 public:
  explicit Fd(long fd = -1) : fd_(static_cast<int>(fd)) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }
  std::string ProcPath() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_;
};

// The time of birth tells a file from a later one that reuses its inode number.
struct FileId {
  uint32_t major, minor;
  uint64_t inode;
  int64_t born_s;
  uint32_t born_ns;
  auto operator<=>(const FileId&) const = default;
};

struct FileInfo {
  FileId id;
  mode_t mode;
  uint64_t size;
  uint32_t links;
};

// Follows no final symlink, and takes what is cached rather than wait for a file server.
inline std::optional<FileInfo> InfoOf(int folder, const std::string& name = "") {
  struct statx file {};
  const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
  if (statx(folder, name.c_str(), flags, STATX_BASIC_STATS | STATX_BTIME, &file) != 0) return {};
  const FileId id{file.stx_dev_major, file.stx_dev_minor, file.stx_ino, file.stx_btime.tv_sec,
                  file.stx_btime.tv_nsec};
  return FileInfo{id, file.stx_mode, file.stx_size, file.stx_nlink};
}

inline std::optional<std::string> LinkTarget(int folder, const std::string& name) {
  char target[PATH_MAX];
  const ssize_t length = readlinkat(folder, name.c_str(), target, sizeof target);
  if (length <= 0 || length == sizeof target) return {};
  return std::string(target, length);
}

inline Fd OpenPath(const std::string& path, int flags = 0) {
  return Fd(open(path.c_str(), O_PATH | O_CLOEXEC | flags));
}

// Both take absolute, normalised paths. The root is its own parent.
inline std::string ParentOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == 0 ? 1 : slash);
}
inline std::string ChildOf(const std::string& folder, const std::string& name) {
  return (folder == "/" ? "" : folder) + "/" + name;
}

}  // namespace guard
