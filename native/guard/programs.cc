#include "programs.h"

#include <algorithm>
#include <set>

namespace guard {
namespace {

using Arguments = std::vector<std::string>;

const std::set<std::string> kShells = {"ash", "bash", "dash", "fish", "ksh", "mksh", "sh", "zsh"};
const std::set<std::string> kMonitors = {"Xvfb",
                                         "amd-smi",
                                         "dbus-daemon",
                                         "dcgmi",
                                         "dstat",
                                         "gpg-agent",
                                         "gpustat",
                                         "htop",
                                         "http.server",
                                         "iostat",
                                         "jupyter-lab",
                                         "jupyter-notebook",
                                         "mpstat",
                                         "nvidia-smi",
                                         "nvitop",
                                         "nvtop",
                                         "pidstat",
                                         "rocm-smi",
                                         "sar",
                                         "sleep",
                                         "ssh-agent",
                                         "tensorboard",
                                         "tensorboard.main",
                                         "top",
                                         "vmstat",
                                         "watch"};
const std::set<std::string> kFilters = {"awk",  "cat", "cut", "gawk", "grep",
                                        "mawk", "sed", "tee", "tr",   "ts"};
// Tools start these on demand, and leave them running for the next call.
const std::set<std::string> kAgents = {
    "dirmngr", "git-credential-cache--daemon", "keyboxd", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server",
    "scdaemon"};
const std::set<std::string> kRemoteLaunchers = {"mpirun", "orterun", "prterun", "srun"};
// Set in src/plan/shell/jobs.ts.
constexpr char kEndlessLoopName[] = "endless-loop";
constexpr char kMonitorLoopName[] = "monitor-loop";

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool IsInterpreter(const std::string& name) {
  return kShells.contains(name) || name.starts_with("python") || name == "node" || name == "perl";
}

bool HasAnyOf(const Arguments& arguments, const Arguments& wanted) {
  return std::find_first_of(arguments.begin(), arguments.end(), wanted.begin(), wanted.end()) !=
         arguments.end();
}

}  // namespace

Arguments ProgramAndArguments(const Process& process) {
  Arguments arguments = process.CommandLine();
  // DeepSpeed and torch.distributed.launch add this to each rank's arguments.
  std::erase_if(arguments, [](const std::string& argument) {
    return argument.starts_with("--local_rank=") || argument.starts_with("--local-rank=");
  });
  if (arguments.empty()) return {process.name};
  if (IsInterpreter(BaseName(arguments[0]))) {
    const auto script = std::find_if(arguments.begin() + 1, arguments.end(),
                                     [](const std::string& argument) { return !argument.starts_with('-'); });
    if (script != arguments.end()) arguments.erase(arguments.begin(), script);
  }
  arguments[0] = BaseName(arguments[0]);
  return arguments;
}

bool IsShell(const Process& process) {
  const Arguments arguments = process.CommandLine();
  return kShells.contains(arguments.empty() ? process.name : BaseName(arguments[0]));
}

bool IsLauncher(const Process& process) {
  const Arguments own = ProgramAndArguments(process);
  return std::ranges::any_of(process.children, [&](const Process& child) {
    const Arguments command = ProgramAndArguments(child);
    if (command.size() >= own.size()) return false;
    const auto tail = own.end() - std::ssize(command);
    return BaseName(*tail) == command[0] && std::equal(tail + 1, own.end(), command.begin() + 1);
  });
}

bool IsRemoteLauncher(const Process& process) {
  return kRemoteLaunchers.contains(process.name) || process.name.starts_with("mpiexec");
}

bool IsMonitor(const Process& process) {
  const Arguments arguments = ProgramAndArguments(process);
  if (arguments[0] == "tail") return HasAnyOf(arguments, {"-f", "-F", "--follow"});
  if (arguments[0] == "mlflow") return HasAnyOf(arguments, {"server", "ui"});
  return kMonitors.contains(arguments[0]);
}

bool IsEndlessLoop(const Process& process) {
  return process.name == kEndlessLoopName || IsMonitorLoop(process);
}

bool IsMonitorLoop(const Process& process) { return process.name == kMonitorLoopName; }

bool IsPipeFilter(const Process& process) {
  return kFilters.contains(process.name) && process.children.empty() && process.ReadsPipe();
}

bool IsWorker(const Process& process) {
  return process.is_fork || ProgramAndArguments(process)[0].starts_with("from multiprocessing.");
}

bool IsLibraryService(const Process& process) {
  const Arguments arguments = ProgramAndArguments(process);
  if (arguments[0] == "wandb") return HasAnyOf(arguments, {"service"});
  if (arguments[0] == "git") return HasAnyOf(arguments, {"credential-cache--daemon", "fsmonitor--daemon"});
  // A shared ssh connection, and the two monitors of a Ray cluster.
  const auto shows_service = [](const std::string& argument) {
    return (argument.starts_with("ssh: ") && argument.find("[mux]") != std::string::npos) ||
           argument.ends_with("/ray/_private/log_monitor.py") ||
           argument.ends_with("/ray/autoscaler/_private/monitor.py");
  };
  if (kAgents.contains(arguments[0]) || std::ranges::any_of(process.CommandLine(), shows_service))
    return true;
  return arguments[0].starts_with("wandb-") || arguments[0].starts_with("torch_shm_manag") ||
         arguments[0].find(".resource_tracker import ") != std::string::npos;
}

}  // namespace guard
