// The guard's view of its launch through /proc. As a subreaper, the guard stays an ancestor of processes
// that call setsid or lose their parent.
#pragma once

#include <signal.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace guard {

struct Process {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t session = 0;
  std::string name;  // The kernel's short name, without arguments.
  bool is_zombie = false;
  bool is_asleep = false;
  bool is_dying = false;      // Exiting, or with a fatal signal pending.
  bool is_fork = false;       // Has not called exec since it was forked.
  int exit_status = 0;        // Of a zombie, as waitpid gives it.
  uint64_t started_at = 0;    // Together with the pid, identifies the process.
  int64_t cpu_ms = 0;         // Includes the children that it has waited for.
  int64_t reaped_cpu_ms = 0;  // Those children's part of it.
  uint64_t blocked = 0, ignored = 0, caught = 0;
  std::vector<Process> children;  // Filled in by Descendants.

  bool Ignores(int signal) const { return (ignored >> (signal - 1)) & 1; }
  bool Catches(int signal) const { return (caught >> (signal - 1)) & 1; }
  bool Blocks(int signal) const { return (blocked >> (signal - 1)) & 1; }
  // Whether the process has a handler, or has blocked the signal in order to wait for it. A mask that
  // includes SIGSEGV is the blanket one that shells and libraries set for an instant around a fork.
  bool Handles(int signal) const {
    return (Catches(signal) || (Blocks(signal) && !Blocks(SIGSEGV))) && !Ignores(signal);
  }

  std::string ProcPath(const std::string& entry) const;
  std::vector<std::string> CommandLine() const;
  bool ReadsPipe() const;
  // Unix sockets do not count: every CUDA program listens on one.
  bool ListensOnTcp() const;
  // Does nothing if the pid has been reused.
  void Signal(int signal) const;
};

std::optional<Process> ReadProcess(pid_t pid);
std::vector<Process> AllProcesses();

// The trees under this process, except for `excluded`.
std::vector<Process> Descendants(const std::set<pid_t>& excluded);
// Direct children only. Much cheaper, but empty on a kernel without CONFIG_PROC_CHILDREN.
std::vector<Process> Children(const std::set<pid_t>& excluded);
// All descendants of any process in one list, parents first, except for `excluded`. Its cost does not grow
// with the machine's other processes, but it may miss one while the tree changes.
std::vector<Process> ProcessesUnder(pid_t root, pid_t excluded);
bool IsDescendant(pid_t pid);

// Visits each live process, parents first.
template <typename Visit>
void ForEach(const std::vector<Process>& trees, const Visit& visit) {
  for (const Process& process : trees) {
    if (!process.is_zombie) visit(process);
    ForEach(process.children, visit);
  }
}

// Renames a helper of the guard, so that `pkill tritium` does not end it under a stage that survives.
void RenameProcess(const std::string& name);

// Starts a command in a process group of its own. It is killed if the guard dies. `prepare` runs in the
// child, just before the command.
pid_t StartCommand(const std::vector<std::string>& command, int output = -1,
                   const std::function<void()>& prepare = {});
// Replaces this process with the command, or exits as a shell does when it cannot run one.
[[noreturn]] void Execute(const std::vector<std::string>& command);

}  // namespace guard
