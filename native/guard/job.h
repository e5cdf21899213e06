#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "isolation/isolation.h"
#include "options.h"

namespace guard {

struct JobStart {
  std::string job;
  std::string node;
  int64_t wall_ms = 0;
  int64_t mono_ms = 0;
  std::optional<int64_t> allowance_ms;  // The requested allowance, cut to end by the fence.
  std::optional<Isolation> isolation = {};
};

// Throws when the fence cannot be read, since nothing may then run.
JobStart StartOfJob(const Options& options);

// Whether Slurm is preempting the job. It then signals the tasks and not the guard, so they may have exited
// 0 with their work half done. There is no value if squeue gives no answer in time.
std::optional<bool> IsPreempted(const std::string& job);

// Whether a file exists, even if another machine has only just created it.
bool ExistsNow(const std::string& path);

}  // namespace guard
