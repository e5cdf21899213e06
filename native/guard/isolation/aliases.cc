#include "aliases.h"

#include <sys/stat.h>

#include <optional>

#include "../system.h"

namespace guard {
namespace {

// The root of a file system, and of the whole tree, is the empty path here.
struct MountEntry {
  std::string device;
  std::string root;  // The part of the file system that is mounted.
  std::string point;
};

// The kernel writes a space as \040.
std::string UnescapedPath(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; at++) {
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  }
  return path == "/" ? "" : path;
}

std::vector<MountEntry> ReadMounts() {
  std::vector<MountEntry> mounts;
  std::istringstream lines(ReadFile("/proc/self/mountinfo"));
  for (std::string line; std::getline(lines, line);) {
    std::string id, parent, device, root, point;
    std::istringstream(line) >> id >> parent >> device >> root >> point;
    mounts.push_back({device, UnescapedPath(root), UnescapedPath(point)});
  }
  return mounts;
}

// The rest of `path` after `folder`, if it is that folder or inside it.
std::optional<std::string> Rest(const std::string& path, const std::string& folder) {
  if (!path.starts_with(folder) || (path.size() > folder.size() && path[folder.size()] != '/')) return {};
  return path.substr(folder.size());
}

bool IsSameFile(const std::string& left, const std::string& right) {
  struct stat first {
  }, second{};
  return stat(left.c_str(), &first) == 0 && stat(right.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

std::vector<std::string> MountedAliases(const std::vector<std::string>& paths) {
  const std::vector<MountEntry> mounts = ReadMounts();
  std::vector<std::string> aliases;
  for (const std::string& path : paths) {
    const MountEntry* own = nullptr;
    for (const MountEntry& mount : mounts) {
      if (Rest(path, mount.point) && (!own || mount.point.size() >= own->point.size())) own = &mount;
    }
    if (!own) continue;
    const std::string inner = own->root + path.substr(own->point.size());
    for (const MountEntry& other : mounts) {
      if (&other == own || other.device != own->device) continue;
      if (const auto rest = Rest(inner, other.root)) {
        if (IsSameFile(path, other.point + *rest)) aliases.push_back(other.point + *rest);
      } else if (const auto part = Rest(other.root, inner); part && IsSameFile(path + *part, other.point)) {
        aliases.push_back(other.point);
      }
    }
  }
  return aliases;
}

}  // namespace guard
