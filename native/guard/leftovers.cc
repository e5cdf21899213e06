#include "leftovers.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "outputs.h"
#include "programs.h"
#include "system.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

// A monitor may have been run just once, so it gets this long to finish.
constexpr int64_t kHelperWaitMs = 1000;
// A server must be idle for this long, or for half of the launch's remaining time if that is less.
constexpr int64_t kServerIdleMs = 20'000;
constexpr int64_t kMinServerIdleMs = 2000;
// The wait ends after this long with no CPU use and no change to an output, and in any case after the
// maximum.
constexpr int64_t kMaxIdleMs = 600'000;
constexpr int64_t kMaxWaitMs = 3'600'000;
constexpr int64_t kCpuSampleMs = 1000;
constexpr int64_t kBusyCpuPercent = 10;
constexpr const char* kLogNames[] = {"*.log",     "*.log.[0-9]*",        "log.txt", "*[._-]log.txt", "*.err",
                                     "nohup.out", "events.out.tfevents*"};

void AddFilesOpenForWriting(const Process& process, Files& files) {
  std::error_code error;
  for (fs::directory_iterator fd(process.ProcPath("fd"), error), end; !error && fd != end;
       fd.increment(error)) {
    // The link's permissions show how the file was opened.
    struct stat link {
    }, file{};
    if (lstat(fd->path().c_str(), &link) != 0 || !(link.st_mode & S_IWUSR)) continue;
    if (stat(fd->path().c_str(), &file) == 0 && S_ISREG(file.st_mode))
      files.emplace(file.st_dev, file.st_ino);
  }
}

// What is known of a process and its descendants. A tree has the last role that any of its parts has.
enum class Role {
  kHelper,      // A known monitor, a `sleep`, the reader of a pipe, or an endless loop between two turns.
  kServer,      // A known server. It is a helper once it has been idle, unless it is seen writing an output.
  kBusyHelper,  // A filter that is copying data, or an endless loop in the middle of a turn.
  kUnknown,
};

bool IsSleep(const Process& process) { return process.name == "sleep"; }

bool IsEndlessHelper(const Process& process) {
  return IsEndlessLoop(process) || (IsMonitor(process) && !IsSleep(process));
}

Role RoleOf(const Process& process) {
  if (process.is_zombie || IsMonitor(process)) return Role::kHelper;
  if (IsPipeFilter(process)) return process.is_asleep ? Role::kHelper : Role::kBusyHelper;
  if (IsRemoteLauncher(process)) return Role::kUnknown;
  const bool is_launcher = IsLauncher(process);
  const bool is_server = IsLibraryService(process) || IsKnownServer(process);
  Role children = Role::kHelper;
  bool has_children = false, has_endless_child = false;
  for (const Process& child : process.children) {
    // A server's workers belong to it. A command that it runs in a session of its own does not.
    if (child.is_zombie || (is_server && child.session == process.session)) continue;
    const Role role = RoleOf(child);
    children = std::max(children, role);
    has_children = true;
    has_endless_child |= role != Role::kHelper || IsEndlessHelper(child);
  }
  if (IsEndlessLoop(process)) return has_children ? std::min(children, Role::kBusyHelper) : Role::kBusyHelper;
  // A shell that waits for a helper, as in `cd logs && tensorboard`, is watched like a server: the helper may
  // yet exit. A shell that sleeps will go on to its next command.
  const bool is_wrapper = (is_launcher || IsShell(process)) && has_endless_child &&
                          std::ranges::none_of(process.children, IsSleep);
  return is_server || is_wrapper ? std::max(children, Role::kServer) : Role::kUnknown;
}

struct ProcessSurvey {
  Files written, written_by_helpers;
  int64_t cpu_ms = 0;  // Of those that are not helpers.
  bool has_loop = false;

  void Add(const std::vector<Process>& siblings, bool is_under_helper) {
    const bool is_beside_helper = std::ranges::any_of(siblings, IsEndlessHelper);
    for (const Process& process : siblings) {
      if (process.is_zombie) continue;
      const bool is_helper =
          is_under_helper || IsEndlessHelper(process) || (is_beside_helper && IsPipeFilter(process));
      has_loop |= IsEndlessLoop(process);
      if (!is_helper) cpu_ms += process.cpu_ms;
      AddFilesOpenForWriting(process, is_helper ? written_by_helpers : written);
      Add(process.children, is_helper);
    }
  }
};

// `path` is relative to the output folder.
bool IsLog(const fs::path& path) {
  const std::string name = path.filename();
  return std::ranges::any_of(kLogNames,
                             [&](const char* log) { return fnmatch(log, name.c_str(), 0) == 0; }) ||
         std::find(path.begin(), path.end(), "wandb") != path.end();
}

struct FileSurvey {
  size_t fingerprint = 0;
  Files open;
  bool has_files = false;

  void Add(const fs::path& path, const ProcessSurvey& processes) {
    struct stat entry {};
    if (stat(path.c_str(), &entry) != 0) return;
    if (processes.written_by_helpers.contains({entry.st_dev, entry.st_ino})) return;
    if (processes.written.contains({entry.st_dev, entry.st_ino})) open.emplace(entry.st_dev, entry.st_ino);
    std::string state = path;
    // A folder's own size and time change with the logs in it.
    if (!S_ISDIR(entry.st_mode)) {
      has_files = true;
      state += ' ' + std::to_string(entry.st_size) + ' ' + std::to_string(entry.st_ctim.tv_sec) + ' ' +
               std::to_string(entry.st_ctim.tv_nsec);
    }
    fingerprint += std::hash<std::string>()(state);
  }
};

struct OutputSurvey {
  FileSurvey results, logs;
  bool is_missing = false;

  void Add(const fs::path& output, const ProcessSurvey& processes) {
    results.Add(output, processes);
    std::error_code error;
    is_missing |= !fs::exists(output, error);
    for (fs::recursive_directory_iterator entry(output, error), end; !error && entry != end;
         entry.increment(error)) {
      if (IsTritiumFolder(entry->path())) {
        entry.disable_recursion_pending();
        continue;
      }
      (IsLog(entry->path().lexically_relative(output)) ? logs : results).Add(entry->path(), processes);
    }
  }

  // If the outputs hold nothing but logs, either those are the result or the result is still to come.
  const FileSurvey& Watched() const { return results.has_files || !logs.has_files ? results : logs; }
};

bool HoldsAnyOf(const Process& tree, const Files& files) {
  Files written;
  if (!files.empty()) ForEach({tree}, [&](const Process& each) { AddFilesOpenForWriting(each, written); });
  return std::ranges::any_of(written, [&](const auto& file) { return files.contains(file); });
}

}  // namespace

Leftovers::Leftovers(const std::vector<std::string>& outputs, int64_t available_ms, Crashes& crashes)
    : outputs_(outputs),
      crashes_(crashes),
      server_idle_ms_(std::clamp(available_ms / 2, kMinServerIdleMs, kServerIdleMs)),
      began_ms_(MonotonicMs()),
      changed_ms_(began_ms_),
      busy_ms_(began_ms_),
      unknown_ms_(began_ms_),
      sampled_ms_(began_ms_) {}

void Leftovers::SampleCpu(int64_t cpu_ms, int64_t now_ms) {
  if (sampled_cpu_ms_ && now_ms - sampled_ms_ < kCpuSampleMs) return;
  const int64_t used_ms = cpu_ms - sampled_cpu_ms_.value_or(cpu_ms);
  if (used_ms * 100 > (now_ms - sampled_ms_) * kBusyCpuPercent) busy_ms_ = now_ms;
  sampled_cpu_ms_ = cpu_ms;
  sampled_ms_ = now_ms;
}

// An endless loop may copy results into an output, so it gets one whole iteration after all other work has
// ended: from its own `sleep` to the next.
bool Leftovers::HaveLoopsIterated(const Process& tree) {
  if (!IsEndlessLoop(tree)) {
    return std::ranges::count_if(tree.children,
                                 [&](const Process& child) { return !HaveLoopsIterated(child); }) == 0;
  }
  bool is_sleeping = false;
  ForEach(tree.children, [&](const Process& each) { is_sleeping |= IsSleep(each); });
  if (IsMonitorLoop(tree) || !is_sleeping) return true;
  // Any other `sleep`, as of a script that the loop calls, is in the middle of a turn.
  const auto sleep = std::ranges::find_if(tree.children, IsTurnSleep);
  return sleep != tree.children.end() &&
         first_sleeps_.try_emplace(tree.pid, sleep->pid).first->second != sleep->pid;
}

Leftovers::Verdict Leftovers::Scan(const std::vector<Process>& trees) {
  ProcessSurvey processes;
  processes.written_by_helpers = helper_logs_;
  processes.Add(trees, false);
  helper_logs_ = processes.written_by_helpers;
  OutputSurvey outputs;
  for (const std::string& output : outputs_) outputs.Add(output, processes);
  is_output_missing_ = outputs.is_missing;

  const int64_t now_ms = MonotonicMs();
  const FileSurvey& watched = outputs.Watched();
  const bool has_changed = watched.fingerprint != fingerprint_.value_or(watched.fingerprint);
  fingerprint_ = watched.fingerprint;
  if (has_changed) changed_ms_ = now_ms;
  SampleCpu(processes.cpu_ms, now_ms);

  const bool is_alone = std::ranges::count_if(trees, std::not_fn(IsMonitor)) == 1;
  std::set<Role> roles;
  unfinished_.clear();
  for (const Process& tree : trees) {
    const bool holds_output = HoldsAnyOf(tree, watched.open);
    crashes_.Observe(tree, holds_output, has_changed && is_alone);
    // A process that has just exited may have left a child that this scan missed.
    Role role = tree.is_zombie ? Role::kUnknown : RoleOf(tree);
    if (!HaveLoopsIterated(tree)) role = std::max(role, Role::kBusyHelper);
    roles.insert(role);
    has_server_written_ |= role == Role::kServer && holds_output;
    if (role == Role::kHelper) continue;
    ForEach({tree}, [&](const Process& each) {
      if (!IsMonitor(each)) unfinished_.insert(each.name);
    });
  }
  if (roles.contains(Role::kUnknown)) {
    unknown_ms_ = now_ms;
    first_sleeps_.clear();
  }
  const bool has_server = roles.contains(Role::kServer);
  const bool has_other_writer = roles.contains(Role::kUnknown) || processes.has_loop;
  has_server_written_ |= has_server && has_changed && !has_other_writer && !had_other_writer_;
  had_other_writer_ = has_other_writer;

  const bool are_servers_helpers = !has_server_written_ && !outputs.is_missing &&
                                   now_ms - std::max(busy_ms_, unknown_ms_) >= server_idle_ms_;
  if (now_ms - unknown_ms_ >= kHelperWaitMs && !roles.contains(Role::kBusyHelper) &&
      (!has_server || are_servers_helpers)) {
    unfinished_.clear();
    return Verdict::kOnlyHelpers;
  }
  const bool is_overdue =
      now_ms - std::max(changed_ms_, busy_ms_) >= kMaxIdleMs || now_ms - began_ms_ >= kMaxWaitMs;
  return is_overdue ? Verdict::kGiveUp : Verdict::kWait;
}

}  // namespace guard
