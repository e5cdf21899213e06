#include "mount_sources.h"

#include <climits>
#include <cstdlib>

namespace guard {

std::optional<std::string> RealPath(const std::string& path) {
  char real[PATH_MAX];
  if (realpath(path.c_str(), real) != nullptr) return real;
  if (errno != ENOENT && errno != ENOTDIR && errno != EACCES && errno != ELOOP) Checked(-1, path);
  return {};
}

std::optional<size_t> MountSources::Add(const std::string& path) {
  const std::optional<std::string> real = RealPath(path);
  if (!real) return {};
  uncovered_.emplace(*real + "/", sources_.size());
  sources_.push_back({nullptr, *real});
  return sources_.size() - 1;
}

void MountSources::KeepThoseUnder(const std::string& target) {
  const std::string prefix = target + "/";
  std::shared_ptr<Descriptor> base;
  for (auto entry = uncovered_.lower_bound(prefix);
       entry != uncovered_.end() && entry->first.starts_with(prefix); entry = uncovered_.erase(entry)) {
    Source& source = sources_[entry->second];
    if (source.is_released) continue;
    if (!base) base = std::make_shared<Descriptor>(target);
    source.base = base;
    source.path.erase(0, target.size());
  }
}

std::string MountSources::Path(size_t number) const {
  const Source& source = sources_[number];
  return (source.base ? source.base->path() : "") + source.path;
}

void MountSources::Release(size_t number) { sources_[number] = {nullptr, "", true}; }

}  // namespace guard
