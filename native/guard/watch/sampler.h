// The work of the sampler's process: it measures the launch, and appends a line to usage.jsonl now and then.
#pragma once

#include <sys/types.h>

#include "../options.h"
#include "kernel_kills.h"
#include "readings.h"

namespace guard {

struct SamplerTask {
  const Options& options;
  const KernelKills& kills;
  Readings& readings;
  pid_t guard_pid;
  bool reads_gpus;
};

[[noreturn]] void RunSampler(const SamplerTask& task);

}  // namespace guard
