#include "jail.h"

#include <linux/keyctl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <regex>
#include <stdexcept>

#include "../processes.h"
#include "../system.h"
#include "isolation.h"
#include "namespaces/covers.h"
#include "nvidia.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

// From Linux 5.12, and the same on every architecture. Older C libraries do not declare them.
constexpr long kMountSetattr = 442;
constexpr unsigned kAtRecursive = 0x8000;
constexpr uint64_t kReadOnly = 1, kNoSetuid = 2, kNoDevices = 4;
struct MountAttributes {
  uint64_t set, clear, propagation, user_namespace;
};

struct Shown {
  bool is_writable;
  std::string source;
  std::string target;
};

struct Jail {
  std::string root;
  std::vector<Shown> shown;
  std::vector<std::string> command;
};

Jail ParseJail(const std::vector<std::string>& words) {
  Jail jail{words.at(0), {}, {}};
  size_t at = 1;
  for (; words.at(at) != "--"; at += 3) {
    jail.shown.push_back({words[at] == "rw", words.at(at + 1), words.at(at + 2)});
  }
  jail.command.assign(words.begin() + static_cast<std::ptrdiff_t>(at) + 1, words.end());
  if (jail.command.empty()) throw std::invalid_argument("no command");
  return jail;
}

void Write(const std::string& path, const std::string& text) {
  Checked(std::ofstream(path) << text << std::flush ? 0 : -1, "write " + path);
}

void Unshare() {
  const std::string uid = std::to_string(geteuid()), gid = std::to_string(getegid());
  Checked(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC), "unshare");
  Write("/proc/self/setgroups", "deny");
  Write("/proc/self/uid_map", uid + ' ' + uid + " 1");
  Write("/proc/self/gid_map", gid + ' ' + gid + " 1");
}

// A stage still reaches its own services, and its ranks each other.
void StartLoopback() {
  const int socket_fd = Checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ifreq request{};
  std::snprintf(request.ifr_name, sizeof request.ifr_name, "lo");
  request.ifr_flags = IFF_UP;
  Checked(ioctl(socket_fd, SIOCSIFFLAGS, &request), "start the loopback interface");
  close(socket_fd);
}

void ShowReadOnly(const std::string& source, const std::string& target) {
  Bind(source, target, "show " + source);
  MountAttributes attributes{kReadOnly | kNoSetuid | kNoDevices, 0, 0, 0};
  const long result =
      syscall(kMountSetattr, AT_FDCWD, target.c_str(), kAtRecursive, &attributes, sizeof attributes);
  Checked(static_cast<int>(result), "make " + source + " read-only, which needs Linux 5.12");
}

// Only the harmless devices and the GPUs: no disk and no terminal.
void MakeDevices(const std::string& dev) {
  Checked(mount("tritium", dev.c_str(), "tmpfs", MS_NOSUID, "mode=755"), "mount /dev");
  const std::regex shown("null|zero|full|u?random|nvidia.*|dri|kfd");
  for (const fs::directory_entry& device : fs::directory_iterator("/dev")) {
    if (!std::regex_match(device.path().filename().string(), shown)) continue;
    const fs::path target = dev / device.path().filename();
    device.is_directory() ? void(fs::create_directory(target)) : Write(target, "");
    Bind(device.path(), target, "show " + device.path().string());
  }
  fs::create_directory(dev + "/shm");
  fs::create_symlink("/proc/self/fd", dev + "/fd");
  int fd = 0;
  for (const char* name : {"/stdin", "/stdout", "/stderr"}) {
    fs::create_symlink("/proc/self/fd/" + std::to_string(fd++), dev + name);
  }
}

void MakeProc(const std::string& proc) {
  Checked(mount("proc", proc.c_str(), "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr), "mount /proc");
  // Root may write the kernel's settings by its id alone, with no capability.
  for (const fs::directory_entry& entry : fs::directory_iterator(proc)) {
    const bool is_process = entry.is_symlink() || entry.path().filename() == "1";
    if (!is_process) ShowReadOnly(entry.path(), entry.path());
  }
}

void EnterRoot(const Jail& jail) {
  Checked(mount(nullptr, "/", nullptr, MS_PRIVATE | MS_REC, nullptr), "mount");
  Bind(jail.root, jail.root, "mount " + jail.root);
  for (const auto& [is_writable, source, target] : jail.shown) {
    is_writable ? Bind(source, jail.root + target, "show " + source)
                : ShowReadOnly(source, jail.root + target);
  }
  MakeDevices(jail.root + "/dev");
  MakeProc(jail.root + "/proc");
  Checked(chdir(jail.root.c_str()), "enter " + jail.root);
  Checked(static_cast<int>(syscall(SYS_pivot_root, ".", ".")), "pivot_root");
  Checked(umount2(".", MNT_DETACH), "unmount the old root");
  Checked(chdir("/"), "chdir");
}

// With an empty bounding set, not even root has a capability after the next exec.
void GiveUpPrivileges() {
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
    Checked(prctl(PR_CAPBSET_DROP, capability), "drop a capability");
  }
  Checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  // The first process keeps its capabilities, so no other may attach to it.
  Checked(prctl(PR_SET_DUMPABLE, 0), "prctl");
  Checked(setsid(), "setsid");
  // Where this call is forbidden, so are those that read a key.
  syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
}

// Reaps every child until `child` has ended, and exits as it did.
[[noreturn]] void ExitWith(pid_t child) {
  int status = 0;
  while (Checked(wait(&status), "wait") != child) {
  }
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace

void RunInJail(const std::vector<std::string>& arguments) try {
  const Jail jail = ParseJail(arguments);
  PrepareNvidiaDevices();
  Unshare();
  Checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
  if (const pid_t first = Checked(fork(), "fork")) ExitWith(first);
  // When the first process of the namespace ends, the kernel kills all the others.
  Checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
  StartLoopback();
  EnterRoot(jail);
  GiveUpPrivileges();
  if (const pid_t command = Checked(fork(), "fork")) ExitWith(command);
  Execute(jail.command);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  _exit(kCannotIsolateStatus);
}

}  // namespace guard
