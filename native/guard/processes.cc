#include "processes.h"

#include <dirent.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "system.h"

namespace guard {
namespace {

// The fields of /proc/PID/stat, as proc(5) numbers them.
enum Field {
  kState = 3,
  kParent = 4,
  kSession = 6,
  kFlags = 9,
  kFirstCpuTime = 14,
  kFirstReapedCpuTime = 16,
  kLastCpuTime = 17,
  kThreads = 20,
  kStartTime = 22,
  kPending = 31,
  kBlocked = 32,
  kIgnored = 33,
  kCaught = 34,
  kExitStatus = 52,
};

// The kernel's PF_EXITING and PF_FORKNOEXEC.
constexpr uint64_t kExitingFlag = 0x4;
constexpr uint64_t kForkFlag = 0x40;

std::vector<Process> TakeChildren(std::multimap<pid_t, Process>& by_parent, pid_t parent) {
  std::vector<Process> children;
  while (auto entry = by_parent.extract(parent)) children.push_back(std::move(entry.mapped()));
  for (Process& child : children) child.children = TakeChildren(by_parent, child.pid);
  return children;
}

// Each thread lists its own children.
std::vector<Process> ChildrenOfThreads(pid_t parent) {
  std::vector<Process> children;
  std::error_code error;
  for (std::filesystem::directory_iterator thread("/proc/" + std::to_string(parent) + "/task", error), end;
       !error && thread != end; thread.increment(error)) {
    std::istringstream pids(ReadFile(thread->path() / "children"));
    for (pid_t pid = 0; pids >> pid;) {
      if (auto child = ReadProcess(pid)) children.push_back(std::move(*child));
    }
  }
  return children;
}

}  // namespace

std::optional<Process> ReadProcess(pid_t pid) {
  Process process;
  process.pid = pid;
  const std::string stat = ReadFile(process.ProcPath("stat"));
  // The name in parentheses may hold any character, so the fields start after the last one.
  const size_t name_start = stat.find('(') + 1, name_end = stat.rfind(')');
  if (name_end == std::string::npos || name_end + 4 > stat.size()) return {};
  process.name = stat.substr(name_start, name_end - name_start);
  const char state = stat[name_end + 2];
  uint64_t fields[kExitStatus + 1] = {};
  char* rest = const_cast<char*>(&stat[name_end + 3]);
  for (int field = kState + 1; field <= kExitStatus; field++) fields[field] = std::strtoull(rest, &rest, 10);

  process.parent = static_cast<pid_t>(fields[kParent]);
  process.session = static_cast<pid_t>(fields[kSession]);
  // A process whose first thread has ended shows as a zombie, though the others run on.
  process.is_zombie = (state == 'Z' || state == 'X') && fields[kThreads] <= 1;
  process.is_asleep = state == 'S';
  // The kernel turns any fatal signal into a pending SIGKILL.
  process.is_dying = (fields[kFlags] & kExitingFlag) || (fields[kPending] >> (SIGKILL - 1)) & 1;
  process.is_fork = fields[kFlags] & kForkFlag;
  process.exit_status = static_cast<int>(fields[kExitStatus]);
  process.started_at = fields[kStartTime];
  for (int field = kFirstCpuTime; field <= kLastCpuTime; field++) {
    const int64_t ms = static_cast<int64_t>(fields[field]) * 1000 / sysconf(_SC_CLK_TCK);
    process.cpu_ms += ms;
    if (field >= kFirstReapedCpuTime) process.reaped_cpu_ms += ms;
  }
  process.blocked = fields[kBlocked];
  process.ignored = fields[kIgnored];
  process.caught = fields[kCaught];
  return process;
}

std::string Process::ProcPath(const std::string& entry) const {
  return "/proc/" + std::to_string(pid) + "/" + entry;
}

std::vector<std::string> Process::CommandLine() const {
  std::vector<std::string> arguments;
  std::istringstream text(ReadFile(ProcPath("cmdline")));
  for (std::string argument; std::getline(text, argument, '\0');) arguments.push_back(argument);
  return arguments;
}

bool Process::ReadsPipe() const {
  struct stat input {};
  return stat(ProcPath("fd/0").c_str(), &input) == 0 && S_ISFIFO(input.st_mode);
}

bool Process::ListensOnTcp() const {
  std::set<std::string> sockets;
  std::error_code error, link_error;
  for (std::filesystem::directory_iterator fd(ProcPath("fd"), error), end; !error && fd != end;
       fd.increment(error)) {
    const std::string target = std::filesystem::read_symlink(fd->path(), link_error);
    if (target.starts_with("socket:")) sockets.insert(target);
  }
  if (sockets.empty()) return false;
  std::istringstream table(ReadFile(ProcPath("net/tcp")) + ReadFile(ProcPath("net/tcp6")));
  for (std::string line; std::getline(table, line);) {
    unsigned state = 0;
    unsigned long inode = 0;
    if (std::sscanf(line.c_str(), "%*s %*s %*s %x %*s %*s %*s %*s %*s %lu", &state, &inode) == 2 &&
        state == TCP_LISTEN && sockets.contains("socket:[" + std::to_string(inode) + "]")) {
      return true;
    }
  }
  return false;
}

// A pidfd pins the process while its identity is read again.
void Process::Signal(int signal) const {
  const int pinned = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
  if (const auto now = ReadProcess(pid); now && now->started_at == started_at) {
    // The deadline must hold even where pidfds are filtered out.
    if (pinned < 0 || syscall(SYS_pidfd_send_signal, pinned, signal, nullptr, 0) != 0) kill(pid, signal);
  }
  if (pinned >= 0) close(pinned);
}

std::vector<Process> AllProcesses() {
  std::vector<Process> processes;
  DIR* folder = opendir("/proc");
  if (folder == nullptr) return processes;
  while (const dirent* entry = readdir(folder)) {
    const pid_t pid = std::atoi(entry->d_name);
    if (auto process = pid > 0 ? ReadProcess(pid) : std::nullopt) processes.push_back(std::move(*process));
  }
  closedir(folder);
  return processes;
}

std::vector<Process> Descendants(const std::set<pid_t>& excluded) {
  std::multimap<pid_t, Process> by_parent;
  for (const Process& process : AllProcesses()) {
    if (!excluded.contains(process.pid)) by_parent.emplace(process.parent, process);
  }
  return TakeChildren(by_parent, getpid());
}

std::vector<Process> Children(const std::set<pid_t>& excluded) {
  std::vector<Process> children;
  std::istringstream pids(ReadFile("/proc/thread-self/children"));
  for (pid_t pid = 0; pids >> pid;) {
    if (auto child = excluded.contains(pid) ? std::nullopt : ReadProcess(pid))
      children.push_back(std::move(*child));
  }
  return children;
}

std::vector<Process> ProcessesUnder(pid_t root, pid_t excluded) {
  static const bool lists_children = access("/proc/thread-self/children", F_OK) == 0;
  const std::vector<Process> all = lists_children ? std::vector<Process>() : AllProcesses();
  std::vector<Process> found;
  // A process that moves to another parent meanwhile may be listed twice.
  std::set<pid_t> seen{root, excluded};
  for (size_t next = 0; next <= found.size(); next++) {
    const pid_t parent = next == 0 ? root : found[next - 1].pid;
    for (const Process& each : lists_children ? ChildrenOfThreads(parent) : all) {
      if (each.parent == parent && seen.insert(each.pid).second) found.push_back(each);
    }
  }
  return found;
}

bool IsDescendant(pid_t pid) {
  for (auto process = ReadProcess(pid); process; process = ReadProcess(process->parent)) {
    if (process->parent == getpid()) return true;
  }
  return false;
}

void RenameProcess(const std::string& name) {
  const size_t length = ReadFile("/proc/self/cmdline").size();
  prctl(PR_SET_NAME, name.c_str());
  if (length <= name.size()) return;
  std::memset(program_invocation_name, 0, length);
  name.copy(program_invocation_name, name.size());
}

pid_t StartCommand(const std::vector<std::string>& command, int output,
                   const std::function<void()>& prepare) {
  const pid_t guard_pid = getpid();
  if (const pid_t pid = Checked(fork(), "fork"); pid > 0) return pid;
  setpgid(0, 0);  // A script's `kill 0` must not reach the guard.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != guard_pid) _exit(127);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (output >= 0) {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
  }
  if (prepare) prepare();
  Execute(command);
}

void Execute(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int reason = errno;
  std::fprintf(stderr, "tritium: cannot run %s: %s\n", arguments[0], std::strerror(reason));
  _exit(reason == ENOENT ? 127 : 126);
}

}  // namespace guard
