#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "descriptor.h"

namespace guard {

// Keeps the sources of mounts reachable while other mounts cover their paths. A descriptor for each would do
// the same, but there may be more sources than a process may have descriptors.
class MountSources {
 public:
  // Resolves the path now. Returns its number, or nothing if it is missing.
  std::optional<size_t> Add(const std::string& path);
  // Must be called before anything is mounted on `target`, which is a real path.
  void KeepThoseUnder(const std::string& target);
  // A path that leads to what the source was when it was added.
  std::string Path(size_t number) const;
  void Release(size_t number);

 private:
  struct Source {
    std::shared_ptr<Descriptor> base;  // None while `path` is not covered.
    std::string path;
    bool is_released = false;
  };

  std::vector<Source> sources_;
  std::multimap<std::string, size_t> uncovered_;  // By path, with a slash appended.
};

// The path without links, or nothing if it is missing or out of this user's reach.
std::optional<std::string> RealPath(const std::string& path);

}  // namespace guard
