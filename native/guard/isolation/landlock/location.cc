#include "location.h"

#include <cerrno>
#include <string_view>

#include "kernel.h"

namespace guard {
namespace {

constexpr int kMaxSymlinks = 40;
constexpr std::string_view kDeletedSuffix = " (deleted)";

// The links in /proc/self would lead to the guard's files instead of the caller's.
Fd OpenWithoutMagicLinks(const Fd& base, const std::string& path, int flags, uint64_t resolve = 0) {
  const kernel::OpenHow how{static_cast<uint64_t>(O_PATH | O_CLOEXEC | flags), 0,
                            resolve | kernel::kResolveNoMagicLinks};
  return Fd(syscall(kernel::kOpenat2, base.get(), path.c_str(), &how, sizeof how));
}

Fd OpenBase(const std::string& process, const PathAt& path) {
  if (path.text.starts_with('/')) return Fd();
  return OpenPath(process + (path.base == AT_FDCWD ? "cwd" : "fd/" + std::to_string(path.base)));
}

// Splits a path such as /dev/fd/3/name into the caller's own link in /proc, and the rest.
std::optional<std::pair<std::string, std::string>> SplitAtOwnLink(const std::string& process,
                                                                  const std::string& path) {
  for (const std::string_view own : {"/dev/", "/proc/self/", "/proc/thread-self/", process.c_str()}) {
    if (!path.starts_with(own)) continue;
    const std::string link = path.substr(own.size());
    if (!link.starts_with("fd/") && !link.starts_with("cwd/")) continue;
    const size_t end = std::min(link.find('/', 3), link.size());
    return std::pair(process + link.substr(0, end), link.substr(end));
  }
  return {};
}

std::optional<Location> Resolve(const std::string& process, const Fd& base, std::string path,
                                bool follows_last, int symlinks);

std::optional<Location> ResolveDescriptor(const std::string& process, Fd file, int symlinks) {
  const auto info = InfoOf(file.get());
  auto path = LinkTarget(AT_FDCWD, file.ProcPath());
  if (!info || !path || !path->starts_with('/')) return {};
  if (!path->ends_with(kDeletedSuffix)) return Resolve(process, Fd(), *path, false, symlinks);
  if (!S_ISREG(info->mode)) return {};
  path->resize(path->size() - kDeletedSuffix.size());
  return Location{std::move(file), "", *path};
}

std::optional<Location> Resolve(const std::string& process, const Fd& base, std::string path,
                                bool follows_last, int symlinks) {
  if (path.empty() || symlinks > kMaxSymlinks) return {};
  if (const auto own = SplitAtOwnLink(process, path)) {
    Fd file = OpenPath(own->first);
    if (!file.is_open() || (own->second.empty() && !follows_last)) return {};
    if (own->second.empty()) return ResolveDescriptor(process, std::move(file), symlinks + 1);
    return Resolve(process, file, "." + own->second, follows_last, symlinks + 1);
  }

  const bool had_final_slash = path.ends_with('/');
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const size_t name_start = path.rfind('/') + 1;
  std::string name = path.substr(name_start);
  std::string parent = name_start == 0 ? "." : path.substr(0, name_start);
  if (name.empty() || name == "." || name == "..") {
    parent = path;
    name = std::string(".");
  }

  Fd folder = OpenWithoutMagicLinks(base, parent, O_DIRECTORY);
  if (!folder.is_open()) {
    const auto missing = errno == ENOENT && parent != path && parent != "."
                             ? Resolve(process, base, parent, true, symlinks + 1)
                             : std::nullopt;
    if (!missing) return {};
    return Location{Fd(), name, ChildOf(missing->path, name)};
  }
  const auto real = LinkTarget(AT_FDCWD, folder.ProcPath());
  if (!real || !real->starts_with('/') || ChildOf(*real, "").starts_with("/proc/")) return {};

  if (const auto target = follows_last ? LinkTarget(folder.get(), name) : std::nullopt) {
    // The kernel may refuse to follow another user's symlink in a folder such as /tmp.
    if (faccessat(folder.get(), name.c_str(), F_OK, 0) != 0 && errno == EACCES) return {};
    return Resolve(process, folder, *target + (had_final_slash ? "/" : ""), true, symlinks + 1);
  }
  return Location{std::move(folder), name, name == "." ? *real : ChildOf(*real, name), had_final_slash};
}

std::string ProcFolder(pid_t thread) { return "/proc/" + std::to_string(thread) + "/"; }

}  // namespace

std::optional<Location> Locate(pid_t thread, const PathAt& path, bool follows_last) {
  const std::string process = ProcFolder(thread);
  return Resolve(process, OpenBase(process, path), path.text, follows_last, 0);
}

bool MayResolve(pid_t thread, const PathAt& path, bool follows_last, uint64_t resolve) {
  if (resolve & kernel::kResolveInRoot) return false;
  const Fd base = OpenBase(ProcFolder(thread), path);
  const Fd file = OpenWithoutMagicLinks(base, path.text, follows_last ? 0 : O_NOFOLLOW, resolve);
  return file.is_open() || errno == ENOENT;
}

}  // namespace guard
