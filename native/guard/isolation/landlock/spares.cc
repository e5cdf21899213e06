#include "spares.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "../../system.h"

namespace guard {
namespace {

constexpr int kSparesPerMount = 64;
constexpr int kCopyTries = 5;
constexpr size_t kCopyBytes = 1 << 30;
// A pool may lie in an input, whose listing omits this name and empty folders.
constexpr char kInnerFolder[] = ".tritium";
// The name in a pool from which a file is renamed into place.
constexpr char kOutgoing[] = "outgoing";

Fd OpenIn(const Fd& folder, const std::string& name, int flags) {
  return Fd(openat(folder.get(), name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
}

bool HasId(int folder, const std::string& name, const FileId& id) {
  const auto info = InfoOf(folder, name);
  return info && info->id == id;
}

std::string MountOf(const Fd& file) {
  std::istringstream lines(ReadFile("/proc/self/fdinfo/" + std::to_string(file.get())));
  std::string line;
  while (std::getline(lines, line) && !line.starts_with("mnt_id:")) {
  }
  return line;
}

// The name has the machine's in it, since the lock on a folder is unknown to other clients of a file server.
std::string PoolPrefix() {
  utsname system{};
  uname(&system);
  return std::string(".tritium-spares-") + system.nodename + "-";
}

// A guard that was killed leaves its pool behind. A pool is locked while it is still empty.
void RemoveAbandonedPools(const std::string& parent) {
  const std::string prefix = PoolPrefix();
  std::error_code error, ignored;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(prefix)) continue;
    const Fd pool(open(entry->path().c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (fstat(pool.get(), &status) == 0 && status.st_uid == geteuid() &&
        !std::filesystem::is_empty(entry->path(), ignored) && flock(pool.get(), LOCK_EX | LOCK_NB) == 0) {
      std::filesystem::remove_all(entry->path(), ignored);
    }
  }
}

// The kernel gives a write lease only on a file that nothing else has open, mapped or running.
bool IsUnused(const Fd& file) {
  // An open during the lease would otherwise end the guard with SIGIO.
  fcntl(file.get(), F_SETSIG, SIGWINCH);
  return fcntl(file.get(), F_SETLEASE, F_WRLCK) == 0 && fcntl(file.get(), F_SETLEASE, F_UNLCK) == 0;
}

// Fills `copy`, which the pool has as kOutgoing, and renames it over the file. Returns false if that changed.
bool ReplaceByCopy(const Fd& folder, const std::string& name, const Fd& pool, Fd copy) {
  const Fd original = OpenIn(folder, name, O_RDONLY);
  struct stat before {
  }, after{};
  Checked(fstat(Checked(original.get(), "open"), &before), "stat");
  Checked(ftruncate(copy.get(), 0), "truncate");
  while (Checked(static_cast<int>(sendfile(copy.get(), original.get(), nullptr, kCopyBytes)), "copy") > 0) {
  }
  const timespec times[] = {before.st_atim, before.st_mtim};
  Checked(fchown(copy.get(), before.st_uid, before.st_gid), "chown");
  Checked(fchmod(copy.get(), before.st_mode), "chmod");
  Checked(futimens(copy.get(), times), "utimens");
  Checked(fsync(copy.get()), "sync");
  copy = Fd();
  Checked(fstatat(folder.get(), name.c_str(), &after, AT_SYMLINK_NOFOLLOW), "stat");
  if (after.st_ino != before.st_ino || after.st_size != before.st_size ||
      after.st_mtim.tv_sec != before.st_mtim.tv_sec || after.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    return false;
  }
  return Checked(renameat(pool.get(), kOutgoing, folder.get(), name.c_str()), "rename") == 0;
}

}  // namespace

Spares::Spares(Rules& rules, const std::string& own_folder) {
  if (own_folder.empty()) return;
  AddPool(rules, std::filesystem::absolute(own_folder));
  for (const std::string& folder : rules.ancestors()) AddPool(rules, folder);
}

// A failure is reported only if the stage comes to need a spare.
void Spares::AddPool(Rules& rules, const std::string& parent) {
  const std::string mount = MountOf(OpenPath(parent));
  std::string path = ChildOf(parent, PoolPrefix() + "XXXXXX");
  if (pools_.contains(mount) || mkdtemp(path.data()) == nullptr) return;
  Pool& pool = pools_[mount] = {path, Fd(open(path.c_str(), O_DIRECTORY | O_CLOEXEC)), Fd(), {}};
  flock(pool.lock.get(), LOCK_EX);
  fchmod(pool.lock.get(), 0755);
  mkdirat(pool.lock.get(), kInnerFolder, 0700);
  pool.folder = OpenIn(pool.lock, kInnerFolder, O_DIRECTORY);
  RemoveAbandonedPools(parent);
  for (int index = 0; index < kSparesPerMount; index++) {
    const std::string name = std::to_string(index);
    const Fd file = OpenIn(pool.folder, name, O_CREAT | O_EXCL);
    const auto info = InfoOf(file.get());
    if (!info) return;
    rules.Grant(file, *info);
    pool.spares.push_back({name, info->id, ""});
  }
}

// Returns whether the spare is free. A program that has it, and is not in use, gets an ordinary copy instead.
bool Spares::Reclaim(const Pool& pool, const Spare& spare) {
  if (spare.program.empty()) return true;
  const Fd file = OpenIn(pool.folder, spare.name, O_RDONLY);
  if (!HasId(file.get(), "", spare.id) || !IsUnused(file)) return false;
  const Fd folder = OpenPath(ParentOf(spare.program));
  const std::string name = std::filesystem::path(spare.program).filename();
  if (HasId(folder.get(), name, spare.id)) {
    unlinkat(pool.folder.get(), kOutgoing, 0);
    ReplaceByCopy(folder, name, pool.folder, OpenIn(pool.folder, kOutgoing, O_WRONLY | O_CREAT | O_EXCL));
  }
  const auto info = InfoOf(file.get());
  return info && info->links == 1 && IsUnused(file);
}

void Spares::Substitute(const Location& program) try {
  const std::lock_guard lock(mutex_);
  const auto found = pools_.find(MountOf(program.folder));
  if (found == pools_.end()) throw std::runtime_error("no spare file could be made on its file system");
  Pool& pool = found->second;
  // Another process may have been executing the same program.
  const auto info = InfoOf(program.folder.get(), program.name);
  if (!info || std::ranges::count(pool.spares, info->id, &Spare::id) > 0) return;

  const auto free =
      std::ranges::find_if(pool.spares, [&](const Spare& spare) { return Reclaim(pool, spare); });
  if (free == pool.spares.end()) throw std::runtime_error("too many new programs are in use");
  std::rotate(free, free + 1, pool.spares.end());
  Spare& spare = pool.spares.back();
  spare.program = program.path;
  unlinkat(pool.folder.get(), kOutgoing, 0);
  Checked(linkat(pool.folder.get(), spare.name.c_str(), pool.folder.get(), kOutgoing, 0), "link");
  const Fd outgoing = OpenIn(pool.folder, kOutgoing, O_PATH);
  if (!HasId(outgoing.get(), "", spare.id)) throw std::runtime_error(pool.path + " has been changed");
  // The guard of a parallel stage may be substituting the same program.
  for (int tries = 0; tries < kCopyTries; tries++) {
    Checked(chmod(outgoing.ProcPath().c_str(), 0600), "chmod");
    Fd copy(Checked(open(outgoing.ProcPath().c_str(), O_WRONLY | O_CLOEXEC), "open"));
    if (ReplaceByCopy(program.folder, program.name, pool.folder, std::move(copy))) return;
  }
  throw std::runtime_error("it is being written");
} catch (const std::exception& error) {
  throw std::runtime_error("under Landlock, the new program " + program.path + " cannot be executed (" +
                           error.what() + "); make it in an earlier stage, or set `isolation: none`");
}

void Spares::Remove() {
  const std::lock_guard lock(mutex_);
  for (const auto& [mount, pool] : pools_) {
    for (const Spare& spare : pool.spares) unlinkat(pool.folder.get(), spare.name.c_str(), 0);
    unlinkat(pool.folder.get(), kOutgoing, 0);
    unlinkat(pool.lock.get(), kInnerFolder, AT_REMOVEDIR);
    rmdir(pool.path.c_str());
  }
  pools_.clear();
}

}  // namespace guard
