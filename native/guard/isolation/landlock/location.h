// Resolves a path as another process would, to an open folder and a name in it. What is checked and what is
// then acted on are the same, whatever that process does to symlinks in between.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "files.h"

namespace guard {

// A path as a system call names it.
struct PathAt {
  int base;  // The caller's descriptor, or AT_FDCWD.
  std::string text;
};

struct Location {
  Fd folder;  // Not open if the folder is missing. For a file without a name, the file itself.
  std::string name;
  std::string path;  // Real and absolute.
  bool had_final_slash = false;

  bool is_unlinked() const { return name.empty(); }
};

// No value if the path is an error that the kernel should report, or leads into /proc.
std::optional<Location> Locate(pid_t thread, const PathAt& path, bool follows_last);

// Whether openat2's `resolve` flags let the path through.
bool MayResolve(pid_t thread, const PathAt& path, bool follows_last, uint64_t resolve);

}  // namespace guard
