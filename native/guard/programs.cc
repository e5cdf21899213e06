#include "programs.h"

#include <algorithm>
#include <set>

#include "system.h"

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
// Each entry is how the command starts, after any interpreter.
const std::vector<Arguments> kServers = {{"aim", "up"},
                                         {"dcgm-exporter"},
                                         {"etcd"},
                                         {"fastapi"},
                                         {"flask"},
                                         {"gcs_server"},
                                         {"gunicorn"},
                                         {"hypercorn"},
                                         {"jupyter"},
                                         {"jupyter-server"},
                                         {"litellm"},
                                         {"llama-server"},
                                         {"llama_cpp.server"},
                                         {"memcached"},
                                         {"minio"},
                                         {"mongod"},
                                         {"mysqld"},
                                         {"nginx"},
                                         {"node_exporter"},
                                         {"ollama"},
                                         {"optuna-dashboard"},
                                         {"postgres"},
                                         {"prometheus"},
                                         {"raylet"},
                                         {"redis-server"},
                                         {"sglang", "serve"},
                                         {"sglang.launch_server"},
                                         {"ssh"},
                                         {"streamlit"},
                                         {"text-generation-launcher"},
                                         {"text-generation-router"},
                                         {"tritonserver"},
                                         {"trl", "vllm-serve"},
                                         {"uvicorn"},
                                         {"visdom"},
                                         {"visdom.server"},
                                         {"vllm", "serve"},
                                         {"vllm.entrypoints.openai.api_server"}};
// These run the rest of their command.
const std::set<std::string> kWrappers = {"env", "nice", "nohup", "run", "setsid", "stdbuf", "timeout", "uv"};
const std::set<std::string> kRemoteLaunchers = {"mpirun", "orterun", "prterun", "srun"};
// Set in src/plan/shell/jobs.ts.
constexpr char kEndlessLoopName[] = "endless-loop";
constexpr char kMonitorLoopName[] = "monitor-loop";
constexpr char kTurnVariable[] = "TRITIUM_TURN=1";

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool IsInterpreter(const std::string& name) {
  return kShells.contains(name) || name.starts_with("python") || name == "node" || name == "perl";
}

bool HasAnyOf(const Arguments& arguments, const Arguments& wanted) {
  return std::find_first_of(arguments.begin(), arguments.end(), wanted.begin(), wanted.end()) !=
         arguments.end();
}

Arguments WithoutInterpreter(Arguments arguments) {
  // DeepSpeed and torch.distributed.launch add this to each rank's arguments.
  std::erase_if(arguments, [](const std::string& argument) {
    return argument.starts_with("--local_rank=") || argument.starts_with("--local-rank=");
  });
  if (arguments.empty()) return {""};
  if (IsInterpreter(BaseName(arguments[0]))) {
    const auto script = std::find_if(arguments.begin() + 1, arguments.end(),
                                     [](const std::string& argument) { return !argument.starts_with('-'); });
    if (script != arguments.end()) arguments.erase(arguments.begin(), script);
  }
  arguments[0] = BaseName(arguments[0]);
  return arguments;
}

bool NamesMonitor(const Arguments& arguments) {
  if (arguments[0] == "tail") return HasAnyOf(arguments, {"-f", "-F", "--follow"});
  if (arguments[0] == "mlflow") return HasAnyOf(arguments, {"server", "ui"});
  return kMonitors.contains(arguments[0]);
}

}  // namespace

Arguments ProgramAndArguments(const Process& process) {
  const Arguments arguments = process.CommandLine();
  return arguments.empty() ? Arguments{process.name} : WithoutInterpreter(arguments);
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

bool IsMonitor(const Process& process) { return NamesMonitor(ProgramAndArguments(process)); }

bool IsMonitorCommand(const Arguments& command) {
  const auto program = std::ranges::find_if_not(command, [](const std::string& word) {
    const bool is_option = word.find_first_of("-0123456789") == 0 || word.find('=') != std::string::npos;
    return is_option || kWrappers.contains(BaseName(word));
  });
  return NamesMonitor(WithoutInterpreter({program, command.end()}));
}

bool IsKnownServer(const Process& process) {
  const Arguments arguments = ProgramAndArguments(process);
  // Servers such as redis write over their command line. Ray starts its own by their paths.
  const auto starts_it = [&](const Arguments& server) {
    return server == Arguments{process.name} || std::ranges::mismatch(server, arguments).in1 == server.end();
  };
  const auto is_of_ray = [](const std::string& word) {
    return word.find("/ray/dashboard/") != std::string::npos || word == "ray.util.client.server";
  };
  return (std::ranges::any_of(kServers, starts_it) ||
          std::ranges::any_of(process.CommandLine(), is_of_ray)) &&
         process.ListensOnTcp();
}

bool IsEndlessLoop(const Process& process) {
  return process.name == kEndlessLoopName || IsMonitorLoop(process);
}

bool IsMonitorLoop(const Process& process) { return process.name == kMonitorLoopName; }

bool IsTurnSleep(const Process& process) {
  return process.name == "sleep" &&
         ReadFile(process.ProcPath("environ")).find(kTurnVariable) != std::string::npos;
}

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
