#include "sampler.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "../processes.h"
#include "../system.h"
#include "activity.h"
#include "gpus.h"
#include "memory.h"

namespace guard {
namespace {

// Both periods start at their minimum and grow with the launch's age, so that a short launch has figures too.
constexpr int64_t kMinSampleMs = 100, kMaxSampleMs = 1000;
constexpr int64_t kMinRecordMs = 2000, kMaxRecordMs = 30'000;
constexpr int64_t kMaxSampleUnderLimitMs = 250;
constexpr int64_t kMinGpuSampleMs = 1000, kMaxGpuSampleMs = 5000;
// A process that the kernel has killed may take this long to give back its memory and go away.
constexpr int64_t kVictimExitMs = 3000;

void SleepMs(int64_t ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

void Raise(Readings::Number& peak, int64_t value) { peak = std::max(peak.load(), value); }

// Makes the guard look at the readings and its deadline now, even if it has been suspended.
void WakeGuard(pid_t guard_pid) {
  kill(guard_pid, SIGCONT);
  kill(guard_pid, SIGCHLD);
}

// Counts the quiet time in steps, so that a launch which was suspended as a whole does not count as stalled.
void WatchActivity(const SamplerTask& task) {
  const int64_t stall_ms = *task.options.stall_ms;
  const int64_t step_ms = std::clamp<int64_t>(stall_ms / 20, 10, kMaxSampleMs);
  Readings::Number& quiet_ms = task.readings.quiet_ms;
  Activity activity(task.options);
  for (int64_t last_ms = MonotonicMs(), walk_at_ms = 0;;) {
    SleepMs(step_ms);
    const int64_t now_ms = MonotonicMs();
    const int64_t passed_ms = std::min(now_ms - std::exchange(last_ms, now_ms), 3 * step_ms);
    const int64_t total_ms = quiet_ms + passed_ms;
    bool is_active = activity.HaveStreamsChanged();
    // The outputs are walked only while the streams are silent, and always before a stall is declared.
    const bool is_due = total_ms >= stall_ms && total_ms - passed_ms < stall_ms;
    if (!is_active && (is_due || (total_ms >= stall_ms / 10 && now_ms >= walk_at_ms))) {
      is_active = activity.HaveFilesChanged();
      walk_at_ms = now_ms + std::max(stall_ms / 10, 20 * (MonotonicMs() - now_ms));
    }
    if (is_active) {
      quiet_ms = 0;
    } else if ((quiet_ms += passed_ms) >= stall_ms) {
      WakeGuard(task.guard_pid);
    }
  }
}

class Sampler {
 public:
  explicit Sampler(const SamplerTask& task)
      : task_(task),
        readings_(task.readings),
        folder_(open(task.options.folder.c_str(), O_DIRECTORY)),
        memory_([this] { return ListProcesses(); }, task.options.memory_bytes.value_or(kNever)) {}

  [[noreturn]] void Run() {
    const Options& options = task_.options;
    const int64_t stop_at_ms = options.deadline_ms.value_or(kNever) - options.grace_ms;
    const int64_t max_sample_ms = options.memory_bytes ? kMaxSampleUnderLimitMs : kMaxSampleMs;
    // The file system and the GPU's driver may each hang, and must not hold up the other readings.
    if (options.stall_ms) std::thread(WatchActivity, std::cref(task_)).detach();
    bool awaits_gpus = task_.reads_gpus;
    for (int64_t record_at_ms = AgeMs() + kMinRecordMs;;
         SleepMs(std::clamp(AgeMs() / 10, kMinSampleMs, max_sample_ms))) {
      Sample();
      if (MonotonicMs() >= stop_at_ms ||
          readings_.peak_memory_bytes > options.memory_bytes.value_or(kNever)) {
        WakeGuard(task_.guard_pid);
      }
      if (AgeMs() >= kMinGpuSampleMs && std::exchange(awaits_gpus, false)) {
        std::thread(&Sampler::WatchGpus, this).detach();
      }
      if (AgeMs() < record_at_ms) continue;
      Record();
      record_at_ms = AgeMs() + std::clamp(AgeMs() / 5, kMinRecordMs, kMaxRecordMs);
    }
  }

 private:
  // What has been read since the last record.
  struct Interval {
    int64_t memory_bytes = 0;
    std::optional<int64_t> gpu_memory_bytes;
    int64_t gpu_percent_sum = 0, gpu_readings = 0;
  };

  int64_t AgeMs() const { return MonotonicMs() - readings_.began_ms; }
  std::vector<Process> ListProcesses() const { return ProcessesUnder(task_.guard_pid, getpid()); }

  void Sample() {
    const std::vector<Process> processes = ListProcesses();
    int64_t cpu_ms = ReadProcess(task_.guard_pid).value_or(Process{}).reaped_cpu_ms;
    for (const Process& process : processes) cpu_ms += process.cpu_ms;
    Raise(readings_.cpu_ms, cpu_ms);
    const int64_t bytes = memory_.Measure(processes);
    Raise(readings_.peak_memory_bytes, bytes);
    Raise(readings_.peak_file_bytes, memory_.peak_file_bytes());
    NoteKernelKills(processes);
    const std::lock_guard lock(mutex_);
    interval_.memory_bytes = std::max(interval_.memory_bytes, bytes);
  }

  void NoteKernelKills(const std::vector<Process>& processes) {
    const int64_t now_ms = MonotonicMs();
    if (const int64_t count = task_.kills.Count(); count > readings_.kernel_kills) {
      readings_.kill_seen_ms = now_ms;
      readings_.kernel_kills = count;
    }
    std::vector<pid_t> living;
    for (const Process& process : processes) {
      if (!process.is_zombie && !process.is_dying) living.push_back(process.pid);
    }
    std::ranges::sort(living);
    const bool is_after_kill = readings_.kill_seen_ms > 0 && now_ms - readings_.kill_seen_ms <= kVictimExitMs;
    if (is_after_kill && !std::ranges::includes(living, living_)) readings_.victim_seen_ms = now_ms;
    living_ = std::move(living);
  }

  void WatchGpus() {
    for (GpuMeter meter;; SleepMs(std::clamp(AgeMs() / 20, kMinGpuSampleMs, kMaxGpuSampleMs))) {
      const auto [percent, bytes] = meter.Read(ListProcesses());
      Raise(readings_.peak_gpu_memory_bytes, bytes.value_or(0));
      const std::lock_guard lock(mutex_);
      interval_.gpu_memory_bytes = std::max(interval_.gpu_memory_bytes, bytes);
      interval_.gpu_percent_sum += percent.value_or(0);
      interval_.gpu_readings += percent.has_value();
    }
  }

  Interval TakeInterval() {
    const std::lock_guard lock(mutex_);
    return std::exchange(interval_, {});
  }

  // A line that cannot be written is dropped, since nothing depends on it.
  void Record() {
    const Interval interval = TakeInterval();
    std::string line = "{\"elapsed_ms\":" + std::to_string(AgeMs());
    const auto add = [&](const std::string& key, int64_t value) {
      line += ",\"" + key + "\":" + std::to_string(value);
    };
    add("cpu_ms", readings_.cpu_ms);
    add("memory_bytes", interval.memory_bytes);
    if (interval.gpu_readings > 0) add("gpu_percent", interval.gpu_percent_sum / interval.gpu_readings);
    if (interval.gpu_memory_bytes) add("gpu_memory_bytes", *interval.gpu_memory_bytes);
    line += "}\n";
    const int file = openat(folder_, "usage.jsonl", O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK, 0644);
    [[maybe_unused]] const ssize_t written = write(file, line.data(), line.size());
    close(file);
  }

  const SamplerTask& task_;
  Readings& readings_;
  const int folder_;
  MemoryMeter memory_;
  std::vector<pid_t> living_;
  std::mutex mutex_;
  Interval interval_;
};

}  // namespace

void RunSampler(const SamplerTask& task) { Sampler(task).Run(); }

}  // namespace guard
