#include "programs.h"

#include <algorithm>
#include <set>

namespace guard {
namespace {

using Words = std::vector<std::string>;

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
const std::set<std::string> kRemoteLaunchers = {"mpirun", "orterun", "prterun", "srun"};
// Set in src/plan/shell/jobs.ts.
constexpr char kEndlessLoopName[] = "endless-loop";

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool IsInterpreter(const std::string& name) {
  return kShells.contains(name) || name.starts_with("python") || name == "node" || name == "perl";
}

bool HasAnyOf(const Words& words, const Words& wanted) {
  return std::find_first_of(words.begin(), words.end(), wanted.begin(), wanted.end()) != words.end();
}

}  // namespace

Words ProgramAndArguments(const Process& process) {
  Words words = process.CommandLine();
  // DeepSpeed and torch.distributed.launch add this to each rank's arguments.
  std::erase_if(words, [](const std::string& word) {
    return word.starts_with("--local_rank=") || word.starts_with("--local-rank=");
  });
  if (words.empty()) return {process.name};
  if (IsInterpreter(BaseName(words[0]))) {
    const auto script = std::find_if(words.begin() + 1, words.end(),
                                     [](const std::string& word) { return !word.starts_with('-'); });
    if (script != words.end()) words.erase(words.begin(), script);
  }
  words[0] = BaseName(words[0]);
  return words;
}

bool IsShell(const Process& process) {
  const Words words = process.CommandLine();
  return kShells.contains(words.empty() ? process.name : BaseName(words[0]));
}

bool IsLauncher(const Process& process) {
  const Words own = ProgramAndArguments(process);
  return std::ranges::any_of(process.children, [&](const Process& child) {
    const Words command = ProgramAndArguments(child);
    if (command.size() >= own.size()) return false;
    const auto tail = own.end() - std::ssize(command);
    return BaseName(*tail) == command[0] && std::equal(tail + 1, own.end(), command.begin() + 1);
  });
}

bool IsRemoteLauncher(const Process& process) {
  return kRemoteLaunchers.contains(process.name) || process.name.starts_with("mpiexec");
}

bool IsMonitor(const Process& process) {
  const Words words = ProgramAndArguments(process);
  if (words[0] == "tail") return HasAnyOf(words, {"-f", "-F", "--follow"});
  if (words[0] == "mlflow") return HasAnyOf(words, {"server", "ui"});
  return kMonitors.contains(words[0]);
}

bool IsEndlessLoop(const Process& process) { return process.name == kEndlessLoopName; }

bool IsIdleFilter(const Process& process) {
  return kFilters.contains(process.name) && process.is_asleep && process.children.empty() &&
         process.ReadsPipe();
}

bool IsWorker(const Process& process) {
  return process.is_fork || ProgramAndArguments(process)[0].starts_with("from multiprocessing.");
}

bool IsLibraryService(const Process& process) {
  const Words words = ProgramAndArguments(process);
  if (words[0] == "wandb") return HasAnyOf(words, {"service"});
  return words[0].starts_with("wandb-") || words[0].starts_with("torch_shm_manag") ||
         words[0].find(".resource_tracker import ") != std::string::npos;
}

}  // namespace guard
