#include "memory.h"

#include <algorithm>

#include "../system.h"

namespace guard {
namespace {

// The plain sum will do if it cannot be off by more than this, as for one program under a shell.
constexpr int64_t kNegligibleBytes = 4 << 20;
// Shares cost a walk of every page table, so the pause between two walks is this many times their cost.
constexpr int64_t kUsualPause = 200;
constexpr int64_t kPauseUnderLimit = 50;
constexpr int64_t kPauseNearLimit = 5;

int64_t Bytes(const std::string& table, const char* name) {
  return 1024 * NumberAfter(table, name).value_or(0);
}

int64_t ResidentBytes(const std::string& status) {
  // Kernels that do not split the figure, such as gVisor, give only the total.
  if (!NumberAfter(status, "RssAnon:")) return Bytes(status, "VmRSS:");
  return Bytes(status, "RssAnon:") + Bytes(status, "RssShmem:");
}

// A page that three processes map counts a third for each. Where the kernel does not say, it counts whole.
int64_t ShareBytes(const Process& process) {
  const std::string rollup = ReadFile(process.ProcPath("smaps_rollup"));
  if (NumberAfter(rollup, "Pss_Anon:")) return Bytes(rollup, "Pss_Anon:") + Bytes(rollup, "Pss_Shmem:");
  const int64_t resident = ResidentBytes(ReadFile(process.ProcPath("status")));
  return NumberAfter(rollup, "Pss:") ? std::min(resident, Bytes(rollup, "Pss:")) : resident;
}

// Between vfork and exec, which is slow on a network file system, a child has its parent's very address
// space. A true fork starts without its parent's pages of files. Docker forbids kcmp, which would tell
// exactly.
bool UsesParentsMemory(const Process& process) {
  if (!process.is_fork) return false;
  const std::string own = ReadFile(process.ProcPath("status"));
  const std::string parent = ReadFile("/proc/" + std::to_string(process.parent) + "/status");
  const auto is_same = [&](const char* name) {
    return Bytes(own, name) > 0 && Bytes(own, name) == Bytes(parent, name);
  };
  return is_same("RssFile:") && is_same("VmSize:");
}

int64_t SumOfShares(const std::vector<Process>& processes) {
  int64_t bytes = 0;
  for (const Process& process : processes) bytes += UsesParentsMemory(process) ? 0 : ShareBytes(process);
  return bytes;
}

}  // namespace

// Pages count twice if a process exits during the walk, so a jump is confirmed.
int64_t MemoryMeter::MeasureShares(const std::vector<Process>& processes) const {
  const int64_t bytes = SumOfShares(processes);
  const bool is_jump = bytes > limit_bytes_ || bytes > shares_bytes_ + shares_bytes_ / 10;
  return is_jump ? std::min(bytes, SumOfShares(list_())) : bytes;
}

int64_t MemoryMeter::Measure(const std::vector<Process>& processes) {
  int64_t sum = 0, largest = 0;
  for (const Process& process : processes) {
    const std::string status = ReadFile(process.ProcPath("status"));
    const int64_t bytes = ResidentBytes(status);
    sum += bytes;
    largest = std::max(largest, bytes);
    peak_file_bytes_ = std::max(peak_file_bytes_, Bytes(status, "RssFile:"));
  }
  if (sum - largest <= kNegligibleBytes && sum <= limit_bytes_) return sum;

  const int64_t now_ms = MonotonicMs();
  const bool may_exceed = shares_bytes_ + (sum - summed_bytes_) > limit_bytes_ - limit_bytes_ / 20;
  // A fork that writes to its shared pages takes more memory without changing the sum.
  const int64_t usual_pause = limit_bytes_ == kNever ? kUsualPause : kPauseUnderLimit;
  if (now_ms - measured_at_ms_ >= cost_ms_ * (may_exceed ? kPauseNearLimit : usual_pause)) {
    const int64_t cpu_before_ms = ThreadCpuMs();
    shares_bytes_ = MeasureShares(processes);
    summed_bytes_ = sum;
    measured_at_ms_ = now_ms;
    cost_ms_ = ThreadCpuMs() - cpu_before_ms;
  }
  return std::clamp(shares_bytes_, largest, sum);
}

}  // namespace guard
