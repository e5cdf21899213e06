#include "leftovers.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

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
// A script's loop is watched for two turns, if it sleeps no longer than this in each.
constexpr int64_t kMaxSleepMs = 120'000;
constexpr int64_t kCpuSampleMs = 1000;
constexpr int64_t kBusyCpuPercent = 10;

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

struct OutputSurvey {
  size_t fingerprint = 0;
  bool is_open = false;
  bool is_missing = false;

  void AddEntry(const fs::path& path, const ProcessSurvey& processes) {
    struct stat entry {};
    if (stat(path.c_str(), &entry) != 0) return;
    if (processes.written_by_monitors.contains({entry.st_dev, entry.st_ino})) return;
    is_open |= processes.written.contains({entry.st_dev, entry.st_ino});
    fingerprint += std::hash<std::string>()(path.string() + ' ' + std::to_string(entry.st_size) + ' ' +
                                            std::to_string(entry.st_ctim.tv_sec) + ' ' +
                                            std::to_string(entry.st_ctim.tv_nsec));
  }

  void Add(const fs::path& output, const ProcessSurvey& processes) {
    AddEntry(output, processes);
    std::error_code error;
    is_missing |= !fs::exists(output, error);
    for (fs::recursive_directory_iterator entry(output, error), end; !error && entry != end;
         entry.increment(error)) {
      AddEntry(entry->path(), processes);
    }
  }
};

}  // namespace

Leftovers::Leftovers(const std::vector<std::string>& outputs, int64_t available_ms)
    : outputs_(outputs),
      quiet_ms_(std::clamp(available_ms / 2, kMinQuietMs, kQuietMs)),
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
  if (outputs.fingerprint != fingerprint_.value_or(outputs.fingerprint) && !processes.only_monitors) {
    changed_ms_ = now_ms;
    quiet_ms_ = kQuietMs;
  }
  fingerprint_ = outputs.fingerprint;
  longest_sleep_ms_ = std::max(longest_sleep_ms_, processes.sleep_ms);
  if (!sampled_cpu_ms_ || now_ms - sampled_ms_ >= kCpuSampleMs) {
    const int64_t used_ms = processes.cpu_ms - sampled_cpu_ms_.value_or(processes.cpu_ms);
    if (used_ms * 100 > (now_ms - sampled_ms_) * kBusyCpuPercent) busy_ms_ = now_ms;
    sampled_cpu_ms_ = processes.cpu_ms;
    sampled_ms_ = now_ms;
  }

  if (processes.only_monitors)
    return now_ms - began_ms_ < kMonitorQuietMs ? Verdict::kWait : Verdict::kHelpers;
  const int64_t idle_ms = now_ms - std::max(changed_ms_, busy_ms_);
  if (outputs.is_open || outputs.is_missing) {
    if (idle_ms < kMaxQuietMs) return Verdict::kWait;
    return outputs.is_open ? Verdict::kStalled : Verdict::kHelpers;
  }
  const bool is_quiet = idle_ms >= std::max(quiet_ms_, 2 * longest_sleep_ms_);
  return is_quiet || now_ms - changed_ms_ >= kMaxQuietMs ? Verdict::kHelpers : Verdict::kWait;
}

}  // namespace guard
