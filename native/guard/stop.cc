#include "stop.h"

#include <signal.h>

#include <algorithm>

#include "programs.h"
#include "system.h"

namespace guard {
namespace {

using Processes = std::vector<const Process*>;

// How long the reader of a pipe has to copy its writer's last lines and exit.
constexpr int64_t kPipeDrainMs = 1000;

// A script's shell makes what it starts with `&` ignore SIGINT and SIGQUIT, and their children inherit that.
// Programs often reinstall a SIGINT handler, and bash always ignores SIGQUIT.
bool IsInBackground(const Process& process) { return process.Ignores(IsShell(process) ? SIGINT : SIGQUIT); }

bool IsSrun(const Process& process) { return process.name == "srun"; }

bool HasHandler(const Process& tree, int signal) {
  return (!tree.is_zombie && (tree.Handles(signal) || IsSrun(tree))) ||
         std::ranges::any_of(tree.children, [&](const Process& child) { return HasHandler(child, signal); });
}

// The siblings that handle the signal or have a descendant that does. A server in the background and a
// logging loop come after the command that they serve, unless they run the same program.
Processes NextInLine(const std::vector<Process>& siblings, int signal) {
  Processes first, later;
  std::set<std::string> programs;
  for (const Process& each : siblings) {
    if (!HasHandler(each, signal)) continue;
    const bool is_logger = IsShell(each) && each.ReadsPipe() && each.Handles(signal);
    (IsInBackground(each) || is_logger ? later : first).push_back(&each);
  }
  if (first.empty()) return later;
  for (const Process* each : first) programs.insert(ProgramAndArguments(*each)[0]);
  for (const Process* each : later) {
    if (!IsShell(*each) && programs.contains(ProgramAndArguments(*each)[0])) first.push_back(each);
  }
  return first;
}

// Whether the process stops its own children: it handles the signal, and does not merely start commands.
bool OwnsChildren(const Process& process, int signal) {
  return IsSrun(process) || (process.Handles(signal) && !IsShell(process) && !IsLauncher(process));
}

bool HasFailed(const Process& process) { return process.is_zombie && process.exit_status != 0; }

Processes FindSavers(const std::vector<Process>& trees, int signal) {
  Processes savers;
  for (const Process& process : trees) {
    if (process.is_zombie) continue;
    const bool is_saver = OwnsChildren(process, signal);
    if (const Processes below = is_saver ? Processes{} : FindSavers(process.children, signal);
        !below.empty()) {
      savers.insert(savers.end(), below.begin(), below.end());
    } else if (is_saver || (IsShell(process) && process.Handles(signal))) {
      savers.push_back(&process);
    }
  }
  return savers;
}

}  // namespace

void Stop::Terminate(const Process& process) {
  if (process.is_zombie || process.pid == scancel_) return;
  if (!asked_.emplace(process.pid, process.started_at).second) return;
  awaited_.push_back(process.pid);
  if (job_ && IsSrun(process)) {
    // srun kills its tasks on SIGTERM, so scancel signals them instead and they get their grace.
    if (!scancel_) scancel_ = StartCommand({"scancel", "--signal=TERM", *job_});
  } else {
    process.Signal(SIGTERM);
  }
  process.Signal(SIGCONT);  // A suspended process cannot handle SIGTERM.
}

// A shell runs its trap only once its command has ended. Its background jobs and pipes may serve that trap.
void Stop::AskWithCommands(const Process& process) {
  Terminate(process);
  for (const Process& child : process.children) {
    const bool is_job = IsInBackground(child) && !IsInBackground(process);
    const bool is_piped_to = child.ReadsPipe() && !process.ReadsPipe();
    if (!is_job && !is_piped_to) AskWithCommands(child);
  }
}

void Stop::AskSavers(const Processes& savers) {
  for (const Process* process : savers) {
    if (WasAsked(*process)) continue;
    if (OwnsChildren(*process, SIGTERM)) {
      Terminate(*process);
      ForEach(process->children, [](const Process& worker) { worker.Signal(SIGCONT); });
    } else if (const Processes below = NextInLine(process->children, SIGTERM); below.empty()) {
      AskWithCommands(*process);
    } else {
      // torchrun serves its ranks' rendezvous, so it runs on. Once one fails, it would signal the rest.
      const bool may_run = process->Handles(SIGTERM) && !IsShell(*process) &&
                           std::ranges::none_of(process->children, HasFailed);
      if (!may_run) process->Signal(SIGSTOP);
      AskSavers(below);
    }
  }
}

void Stop::AskNext(const std::vector<Process>& trees) {
  if (const Processes savers = NextInLine(trees, SIGTERM); !savers.empty()) {
    pipes_drained_at_ms_.reset();
    return AskSavers(savers);
  }
  if (!pipes_drained_at_ms_) pipes_drained_at_ms_ = MonotonicMs() + kPipeDrainMs;
  const bool spares_pipes = MonotonicMs() < *pipes_drained_at_ms_;
  ForEach(trees, [&](const Process& process) {
    if (!spares_pipes || !process.ReadsPipe()) Terminate(process);
  });
}

void Stop::AskAll(const std::vector<Process>& trees) {
  for (const Process& process : trees) {
    Terminate(process);
    if (!job_ || !IsSrun(process)) AskAll(process.children);
  }
}

bool Stop::HasProgressed() {
  return std::erase_if(awaited_, [](pid_t pid) {
           const auto process = ReadProcess(pid);
           return !process || process->is_zombie;
         }) > 0;
}

bool PassOnWarning(const std::vector<Process>& trees, int signal, const std::optional<std::string>& job) {
  const Processes savers = FindSavers(trees, signal);
  bool has_tasks = false;
  for (const Process* saver : savers) {
    // srun passes on only some signals, and dies of the others.
    if (job && IsSrun(*saver)) {
      has_tasks = true;
    } else {
      saver->Signal(signal);
    }
  }
  if (has_tasks) StartCommand({"scancel", "--signal=" + std::to_string(signal), *job});
  return !savers.empty();
}

}  // namespace guard
