#include "calls.h"

#include <signal.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <cstddef>
#include <cstdio>
#include <cstring>

namespace guard {
namespace {

// The kernel's limits on a `#!` line, and on scripts that name scripts.
constexpr size_t kShebangBytes = 256;
constexpr int kMaxInterpreters = 5;

constexpr unsigned kBrokeredCalls[] = {
    SYS_openat,   kernel::kOpenat2, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_symlinkat,
    SYS_renameat, SYS_renameat2,    SYS_linkat,  SYS_execve,  SYS_execveat, SYS_truncate,
#ifdef SYS_open
    SYS_open,     SYS_creat,        SYS_mkdir,   SYS_mknod,   SYS_unlink,   SYS_rmdir,
    SYS_symlink,  SYS_rename,       SYS_link,
#endif
};

// Read before the guard has threads, since reading it means changing it.
const mode_t kOwnUmask = [] {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}();

// Threads share one umask. Where the caller's differs, a file is created with no more than the
// right permissions, and then gets those that the guard's umask took away.
struct Permissions {
  Permissions(const Location& at, uint64_t asked, mode_t mask) : initial(static_cast<mode_t>(asked)) {
    // A folder's default ACL takes the place of any umask.
    if (mask == kOwnUmask ||
        getxattr(at.folder.ProcPath().c_str(), "system.posix_acl_default", nullptr, 0) > 0)
      return;
    initial &= ~mask;
    missing = initial & kOwnUmask;
  }

  void Complete(const Fd& file) const {
    const auto info = missing != 0 ? InfoOf(file.get()) : std::nullopt;
    if (info && !S_ISLNK(info->mode)) chmod(file.ProcPath().c_str(), info->mode | missing);
  }

  mode_t initial, missing = 0;
};

Fd OpenEntry(const Location& at, int flags, mode_t mode = 0) {
  flags |= O_CLOEXEC | O_NOCTTY | (at.had_final_slash ? O_DIRECTORY : 0);
  if (at.is_unlinked()) return Fd(open(at.folder.ProcPath().c_str(), flags, mode));
  return Fd(openat(at.folder.get(), at.name.c_str(), flags | O_NOFOLLOW, mode));
}

// For the calls that never follow the last name, even before a slash.
std::string EntryName(const Location& at) { return at.name + (at.had_final_slash ? "/" : ""); }

// Empty unless the file is a script.
std::string InterpreterOf(const Location& program) {
  const Fd file = OpenEntry(program, O_RDONLY | O_NONBLOCK);
  char line[kShebangBytes + 1] = {};
  if (read(file.get(), line, kShebangBytes) < 2 || std::strncmp(line, "#!", 2) != 0) return "";
  const char* name = line + 2 + std::strspn(line + 2, " \t");
  return {name, std::strcspn(name, " \t\n")};
}

class Server {
 public:
  Server(Caller& caller, const Rules& rules, Spares& spares)
      : caller_(caller), rules_(rules), spares_(spares) {}

  void Serve() {
    const auto& arg = caller_.call().args;
    const auto at = [&](int index) {
      return PathAt{static_cast<int>(arg[index]), caller_.ReadPath(arg[index + 1])};
    };
    const auto path = [&](int index) { return PathAt{AT_FDCWD, caller_.ReadPath(arg[index])}; };
    switch (caller_.call().nr) {
      // clang-format off
      case SYS_openat: return Open(at(0), static_cast<int>(arg[2]), arg[3]);
      case kernel::kOpenat2: return OpenAsDescribed(at(0), arg[2], arg[3]);
      case SYS_mkdirat: return MakeFolder(at(0), arg[2]);
      case SYS_mknodat: return MakeNode(at(0), arg[2]);
      case SYS_unlinkat: return Remove(at(0), static_cast<int>(arg[2]));
      case SYS_symlinkat: return MakeSymlink(caller_.ReadPath(arg[0]), at(1));
      case SYS_renameat: return Rename(at(0), at(2), 0);
      case SYS_renameat2: return Rename(at(0), at(2), static_cast<unsigned>(arg[4]));
      case SYS_linkat: return Link(at(0), at(2), static_cast<int>(arg[4]));
      case SYS_execve: return PrepareToExecute(path(0));
      case SYS_execveat: return PrepareToExecute(at(0));
      case SYS_rt_sigaction: return RestartAfterSignal(arg[1]);
      case SYS_truncate: return Truncate(path(0), static_cast<off_t>(arg[1]));
#ifdef SYS_open
      case SYS_open: return Open(path(0), static_cast<int>(arg[1]), arg[2]);
      case SYS_creat: return Open(path(0), O_CREAT | O_WRONLY | O_TRUNC, arg[1]);
      case SYS_mkdir: return MakeFolder(path(0), arg[1]);
      case SYS_mknod: return MakeNode(path(0), arg[1]);
      case SYS_unlink: return Remove(path(0), 0);
      case SYS_rmdir: return Remove(path(0), AT_REMOVEDIR);
      case SYS_symlink: return MakeSymlink(caller_.ReadPath(arg[0]), path(1));
      case SYS_rename: return Rename(path(0), path(1), 0);
      case SYS_link: return Link(path(0), path(1), 0);
#endif
        // clang-format on
    }
  }

 private:
  std::optional<Location> Find(const PathAt& path, bool follows_last = false) const {
    return Locate(caller_.thread(), path, follows_last);
  }

  bool IsInGrantedFolder(const Location& at) const { return rules_.IsGranted(ParentOf(at.path)); }

  // The broker reports a missing folder itself. If that appeared just now, Landlock would deny the call.
  void Perform(std::initializer_list<const Location*> locations, const std::function<void(mode_t)>& action) {
    caller_.ActAs([&](mode_t mask) {
      for (const Location* at : locations) {
        if (!at->folder.is_open()) return caller_.Fail(ENOENT);
      }
      action(mask);
    });
  }

  void Open(const PathAt& path, int flags, uint64_t mode) {
    if (flags & O_PATH) return;
    const bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    const auto at = Find(path, !is_exclusive && (!(flags & O_NOFOLLOW) || path.text.ends_with('/')));
    if (!at || IsInGrantedFolder(*at) || rules_.IsHidden(*at)) return;
    if ((flags & O_CREAT) && at->had_final_slash) return;
    const auto earlier = InfoOf(at->folder.get(), at->name);
    // A device such as /dev/tty depends on who opens it.
    if (earlier && S_ISCHR(earlier->mode) && rules_.IsGranted(at->path)) return;
    Perform({&*at}, [&](mode_t mask) {
      const Permissions permissions(*at, mode, mask);
      Fd file = OpenEntry(*at, flags, permissions.initial);
      if (!file.is_open()) return caller_.Fail(errno);
      if (((flags & O_CREAT) && !earlier) || (flags & O_TMPFILE) == O_TMPFILE) permissions.Complete(file);
      caller_.ReturnFile(std::move(file), flags & O_CLOEXEC);
    });
  }

  void OpenAsDescribed(const PathAt& path, uint64_t address, uint64_t size) {
    kernel::OpenHow how{};
    if (size != sizeof how || caller_.Read(address, &how, size) != size) return;
    if (how.resolve == 0 || MayResolve(caller_.thread(), path, !(how.flags & O_NOFOLLOW), how.resolve)) {
      Open(path, static_cast<int>(how.flags), how.mode);
    }
  }

  void Truncate(const PathAt& path, off_t size) {
    const auto at = Find(path, true);
    if (!at || IsInGrantedFolder(*at)) return;
    // Landlock's version 2 would allow it.
    if (rules_.IsHidden(*at)) return caller_.Fail(EACCES);
    Perform({&*at}, [&](mode_t) {
      const Fd file = OpenEntry(*at, O_WRONLY | O_NONBLOCK);
      caller_.Return(file.is_open() ? ftruncate(file.get(), size) : -1);
    });
  }

  void MakeFolder(const PathAt& path, uint64_t mode) {
    const auto at = Find(path);
    if (!at || IsInGrantedFolder(*at) || rules_.IsHidden(*at)) return;
    Perform({&*at}, [&](mode_t mask) {
      const Permissions permissions(*at, mode, mask);
      if (mkdirat(at->folder.get(), at->name.c_str(), permissions.initial) != 0) return caller_.Fail(errno);
      permissions.Complete(OpenEntry(*at, O_PATH));
      caller_.Return(0);
    });
  }

  // The location, if the call changes a folder that no rule grants, and may do so.
  std::optional<Location> FindEntryToChange(const PathAt& path) const {
    auto at = Find(path);
    if (!at || IsInGrantedFolder(*at) || !rules_.MayReplace(*at)) return {};
    return at;
  }

  void MakeNode(const PathAt& path, uint64_t mode) {
    const auto at = FindEntryToChange(path);
    if (!at || S_ISCHR(mode) || S_ISBLK(mode)) return;
    Perform({&*at}, [&](mode_t mask) {
      const Permissions permissions(*at, mode, mask);
      if (mknodat(at->folder.get(), EntryName(*at).c_str(), permissions.initial, 0) != 0) {
        return caller_.Fail(errno);
      }
      permissions.Complete(OpenEntry(*at, O_PATH));
      caller_.Return(0);
    });
  }

  void Remove(const PathAt& path, int flags) {
    const auto at = FindEntryToChange(path);
    if (!at) return;
    Perform({&*at},
            [&](mode_t) { caller_.Return(unlinkat(at->folder.get(), EntryName(*at).c_str(), flags)); });
  }

  void MakeSymlink(const std::string& target, const PathAt& path) {
    const auto at = FindEntryToChange(path);
    if (!at) return;
    Perform({&*at}, [&](mode_t) {
      caller_.Return(symlinkat(target.c_str(), at->folder.get(), EntryName(*at).c_str()));
    });
  }

  bool ShouldMove(const std::optional<Location>& from, const std::optional<Location>& to) const {
    return from && to && !(IsInGrantedFolder(*from) && IsInGrantedFolder(*to)) && rules_.MayReplace(*from) &&
           rules_.MayReplace(*to);
  }

  void Rename(const PathAt& source, const PathAt& target, unsigned flags) {
    const auto from = Find(source), to = Find(target);
    if (!ShouldMove(from, to)) return;
    Perform({&*from, &*to}, [&](mode_t) {
      caller_.Return(renameat2(from->folder.get(), EntryName(*from).c_str(), to->folder.get(),
                               EntryName(*to).c_str(), flags));
    });
  }

  void Link(const PathAt& source, const PathAt& target, int flags) {
    const auto from = source.text.empty() && (flags & AT_EMPTY_PATH)
                          ? Find({AT_FDCWD, "/proc/self/fd/" + std::to_string(source.base)}, true)
                          : Find(source, flags & AT_SYMLINK_FOLLOW);
    const auto to = Find(target);
    if (!ShouldMove(from, to)) return;
    Perform({&*from, &*to}, [&](mode_t) {
      const std::string name = from->is_unlinked() ? from->folder.ProcPath() : from->name;
      caller_.Return(linkat(from->folder.get(), name.c_str(), to->folder.get(), EntryName(*to).c_str(),
                            from->is_unlinked() ? AT_SYMLINK_FOLLOW : 0));
    });
  }

  void PrepareToExecute(PathAt path) {
    for (int depth = 0; depth <= kMaxInterpreters; depth++) {
      const auto at = Find(path, true);
      const auto info = at ? InfoOf(at->folder.get(), at->name) : std::nullopt;
      if (!info || !S_ISREG(info->mode) || !(info->mode & 0111) || at->is_unlinked()) return;
      const bool is_granted = rules_.IsGranted(at->path);
      if (!is_granted && !rules_.MayReplace(*at)) return;
      if (!is_granted) spares_.Substitute(*at);
      path = {AT_FDCWD, InterpreterOf(*at)};
    }
  }

  // A signal interrupts a call that the broker has not yet received, unless its handler asks for a restart.
  // Programs expect no EINTR from opendir or mkdir, and SIGCHLD comes at any time, so its handlers all do.
  void RestartAfterSignal(uint64_t action_address) {
    const uint64_t address = action_address + offsetof(kernel::SignalAction, flags);
    uint64_t flags = 0;
    if (action_address == 0 || caller_.Read(address, &flags, sizeof flags) != sizeof flags) return;
    flags |= SA_RESTART;
    caller_.Write(address, &flags, sizeof flags);
  }

  Caller& caller_;
  const Rules& rules_;
  Spares& spares_;
};

}  // namespace

std::vector<sock_filter> BrokerFilter() {
  const auto load = [](size_t offset) {
    return sock_filter BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
  };
  const sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  const sock_filter notify = BPF_STMT(BPF_RET | BPF_K, kernel::kNotify);
  std::vector<sock_filter> filter{load(offsetof(seccomp_data, arch)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kernel::kArchitecture, 1, 0), allow,
                                  load(offsetof(seccomp_data, nr))};
  for (const unsigned call : kBrokeredCalls) {
    filter.insert(filter.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), notify});
  }
  filter.insert(filter.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigaction, 0, 3),
                               load(offsetof(seccomp_data, args)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SIGCHLD, 0, 1), notify, allow});
  return filter;
}

void ServeCall(Caller& caller, const Rules& rules, Spares& spares) { Server(caller, rules, spares).Serve(); }

}  // namespace guard
