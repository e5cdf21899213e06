#include "leftovers.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "programs.h"
#include "system.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

// How long the outputs must stay as they are before the processes are taken for helpers:
constexpr int64_t kMonitorQuietMs = 1000;  // if all are known monitors, which may have been run just once;
constexpr int64_t kQuietMs = 20'000;       // if they are idle;
constexpr int64_t kMinQuietMs = 2000;      // the same, in a launch that has little time left;
constexpr int64_t kMaxQuietMs = 600'000;   // if one computes, or an output is open or missing.
// A launch with no deadline waits no longer than this in all.
constexpr int64_t kMaxWaitMs = 3'600'000;
// A script's loop is watched for two turns, if it sleeps no longer than this in each.
constexpr int64_t kMaxSleepMs = 120'000;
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

int64_t SleepMs(const Process& process) {
  const std::vector<std::string> words = ProgramAndArguments(process);
  if (words.size() != 2 || words[0] != "sleep") return 0;
  char* unit = nullptr;
  const double ms = std::strtod(words[1].c_str(), &unit) * 1000 * (*unit == 'm' ? 60 : 1);
  return ms >= 0 && ms <= kMaxSleepMs && *unit != 'h' && *unit != 'd' ? static_cast<int64_t>(ms) : 0;
}

struct ProcessSurvey {
  bool only_monitors = true;
  Files written, written_by_monitors;
  int64_t cpu_ms = 0;
  int64_t sleep_ms = 0;

  void Add(const std::vector<Process>& siblings, bool under_monitor, bool under_script) {
    const bool beside_monitor = std::ranges::any_of(
        siblings, [](const Process& each) { return each.name != "sleep" && IsMonitor(each); });
    for (const Process& process : siblings) {
      if (process.is_zombie) continue;
      const bool is_idle_tee = beside_monitor && process.name == "tee" && process.is_asleep;
      const bool is_monitor = under_monitor || is_idle_tee || IsMonitor(process);
      only_monitors &= is_monitor;
      if (!is_monitor) cpu_ms += process.cpu_ms;
      if (under_script && !under_monitor) sleep_ms = std::max(sleep_ms, SleepMs(process));
      AddFilesOpenForWriting(process, is_monitor && process.name != "sleep" ? written_by_monitors : written);
      Add(process.children, is_monitor, IsShell(process));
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
    if (processes.written_by_monitors.contains({entry.st_dev, entry.st_ino})) return;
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
      (IsLog(entry->path().lexically_relative(output)) ? logs : results).Add(entry->path(), processes);
    }
  }

  // With nothing but logs, either they are the result or the result is still to come.
  const FileSurvey& Watched() const { return results.has_files || !logs.has_files ? results : logs; }
};

bool HoldsAnyOf(const Process& tree, const Files& files) {
  Files written;
  if (!files.empty()) ForEach({tree}, [&](const Process& each) { AddFilesOpenForWriting(each, written); });
  return std::ranges::any_of(written, [&](const auto& file) { return files.contains(file); });
}

}  // namespace

Leftovers::Leftovers(const std::vector<std::string>& outputs, std::optional<int64_t> available_ms,
                     Crashes& crashes)
    : outputs_(outputs),
      crashes_(crashes),
      has_deadline_(available_ms.has_value()),
      quiet_ms_(std::clamp(available_ms.value_or(kNever) / 2, kMinQuietMs, kQuietMs)),
      began_ms_(MonotonicMs()),
      changed_ms_(began_ms_),
      busy_ms_(began_ms_),
      sampled_ms_(began_ms_) {}

Leftovers::Verdict Leftovers::Look(const std::vector<Process>& trees) {
  ProcessSurvey processes;
  processes.written_by_monitors = monitor_logs_;
  processes.Add(trees, false, false);
  monitor_logs_ = processes.written_by_monitors;
  OutputSurvey outputs;
  for (const std::string& output : outputs_) outputs.Add(output, processes);

  const int64_t now_ms = MonotonicMs();
  const FileSurvey& watched = outputs.Watched();
  const bool has_changed = watched.fingerprint != fingerprint_.value_or(watched.fingerprint);
  const bool is_alone = std::ranges::count_if(trees, std::not_fn(IsMonitor)) == 1;
  for (const Process& tree : trees)
    crashes_.Observe(tree, HoldsAnyOf(tree, watched.open), has_changed && is_alone);
  if (has_changed && !processes.only_monitors) {
    changed_ms_ = now_ms;
    quiet_ms_ = kQuietMs;
  }
  fingerprint_ = watched.fingerprint;
  if (std::exchange(logs_fingerprint_, outputs.logs.fingerprint) != outputs.logs.fingerprint)
    logged_ms_ = now_ms;
  longest_sleep_ms_ = std::max(longest_sleep_ms_, processes.sleep_ms);
  if (!sampled_cpu_ms_ || now_ms - sampled_ms_ >= kCpuSampleMs) {
    const int64_t used_ms = processes.cpu_ms - sampled_cpu_ms_.value_or(processes.cpu_ms);
    if (used_ms * 100 > (now_ms - sampled_ms_) * kBusyCpuPercent) busy_ms_ = now_ms;
    sampled_cpu_ms_ = processes.cpu_ms;
    sampled_ms_ = now_ms;
  }

  const Verdict verdict = Decide(processes.only_monitors, !watched.open.empty(), outputs.is_missing);
  const bool is_overdue = !has_deadline_ && now_ms - began_ms_ >= kMaxWaitMs;
  return verdict == Verdict::kWait && is_overdue ? Verdict::kEndless : verdict;
}

Leftovers::Verdict Leftovers::Decide(bool only_monitors, bool is_open, bool is_missing) const {
  const int64_t now_ms = MonotonicMs();
  if (only_monitors) return now_ms - began_ms_ < kMonitorQuietMs ? Verdict::kWait : Verdict::kHelpers;
  const int64_t idle_ms = now_ms - std::max(changed_ms_, busy_ms_);
  if (is_open || is_missing) {
    if (idle_ms < kMaxQuietMs) return Verdict::kWait;
    return is_open ? Verdict::kStalled : Verdict::kHelpers;
  }
  const bool is_quiet = idle_ms >= std::max(quiet_ms_, 2 * longest_sleep_ms_);
  // One that both computes and logs may be a trainer, whose result is still to come.
  const bool is_silent = now_ms - std::max(changed_ms_, logged_ms_) >= kMaxQuietMs;
  return is_quiet || is_silent ? Verdict::kHelpers : Verdict::kWait;
}

}  // namespace guard
