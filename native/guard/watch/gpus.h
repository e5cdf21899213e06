// Reads a launch's use of NVIDIA GPUs from NVML. The library is loaded only once the launch may need it,
// since it is slow to start and keeps every device open.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "../processes.h"

namespace guard {

// A figure is absent if the devices do not report it.
struct GpuReading {
  std::optional<int64_t> busy_percent;  // The mean of the devices that the launch uses.
  std::optional<int64_t> memory_bytes;  // On all of them together.
};

class GpuMeter {
 public:
  GpuMeter();
  ~GpuMeter();

  // Has no figures while the processes use no GPU. It blocks for as long as the driver does.
  GpuReading Read(const std::vector<Process>& processes);

 private:
  struct Nvml;

  bool was_loaded_ = false;
  std::unique_ptr<Nvml> nvml_;  // Null if it could not be loaded.
};

}  // namespace guard
