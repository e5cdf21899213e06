#include "gpus.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "../system.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

// The parts of nvml.h that are used here. A call returns 0 if it succeeds.
using Device = void*;
struct Utilization {
  unsigned gpu, memory;
};
struct Memory {
  unsigned long long total, free, used;
};
struct GpuProcess {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
};
constexpr unsigned long long kNotAvailable = ~0ULL;
constexpr unsigned kMaxProcesses = 1024;
constexpr unsigned kUuidBytes = 96;

constexpr char kControlDevice[] = "/dev/nvidiactl";
// The kernel gives the machine's first pid namespace this fixed number.
constexpr char kFirstPidNamespace[] = "pid:[4026531836]";

bool HasOpenedDriver(const Process& process) {
  std::error_code error, link_error;
  for (fs::directory_iterator fd(process.ProcPath("fd"), error), end; !error && fd != end;
       fd.increment(error)) {
    if (fs::read_symlink(fd->path(), link_error) == kControlDevice) return true;
  }
  return false;
}

bool MayUseGpus(const std::vector<Process>& processes) {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible && *visible) return true;
  return access(kControlDevice, F_OK) == 0 && std::ranges::any_of(processes, HasOpenedDriver);
}

bool IsInContainer() {
  std::error_code error;
  return fs::read_symlink("/proc/self/ns/pid", error) != kFirstPidNamespace;
}

// CUDA_VISIBLE_DEVICES lists indexes, or the starts of UUIDs.
bool IsVisible(unsigned index, const std::string& uuid) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return true;
  std::istringstream names(visible);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == std::to_string(index) || (name.starts_with("GPU-") && uuid.starts_with(name))) return true;
  }
  return false;
}

struct DeviceUse {
  Device device;
  std::optional<int64_t> memory_bytes;
};

}  // namespace

struct GpuMeter::Nvml {
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  std::vector<std::pair<Device, bool>> devices;  // Each with whether CUDA lets the launch see it.

  // Returns whether the library has the function, and it succeeded.
  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    return function != nullptr && function(arguments...) == 0;
  }

  bool Start() {
    unsigned count = 0;
    if (library == nullptr || !Call("nvmlInit_v2") || !Call("nvmlDeviceGetCount_v2", &count)) return false;
    for (unsigned index = 0; index < count; index++) {
      Device device = nullptr;
      char uuid[kUuidBytes] = "";
      if (!Call("nvmlDeviceGetHandleByIndex_v2", index, &device)) continue;
      Call("nvmlDeviceGetUUID", device, uuid, kUuidBytes);
      devices.emplace_back(device, IsVisible(index, uuid));
    }
    return true;
  }

  std::vector<GpuProcess> ProcessesOn(Device device) const {
    std::vector<GpuProcess> found(kMaxProcesses);
    unsigned count = kMaxProcesses;
    found.resize(Call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, found.data()) ? count : 0);
    return found;
  }

  std::optional<int64_t> UsedBytes(Device device) const {
    Memory memory{};
    return Call("nvmlDeviceGetMemoryInfo", device, &memory) ? std::optional<int64_t>(memory.used)
                                                            : std::nullopt;
  }

  // In a container the driver may give the host's pids. All use of the visible devices then counts.
  std::vector<DeviceUse> UsedBy(const std::vector<Process>& processes) const {
    std::vector<DeviceUse> own, visible;
    for (const auto& [device, is_visible] : devices) {
      const std::vector<GpuProcess> users = ProcessesOn(device);
      for (const GpuProcess& user : users) {
        if (std::ranges::count(processes, static_cast<pid_t>(user.pid), &Process::pid) == 0) continue;
        if (own.empty() || own.back().device != device) own.push_back({device, {}});
        auto& bytes = own.back().memory_bytes;
        if (user.memory != kNotAvailable) bytes = bytes.value_or(0) + static_cast<int64_t>(user.memory);
      }
      if (is_visible && !users.empty()) visible.push_back({device, {}});
    }
    if (!own.empty() || !IsInContainer()) return own;
    for (DeviceUse& use : visible) use.memory_bytes = UsedBytes(use.device);
    return visible;
  }
};

GpuMeter::GpuMeter() = default;
GpuMeter::~GpuMeter() = default;

GpuReading GpuMeter::Read(const std::vector<Process>& processes) {
  if (!was_loaded_ && MayUseGpus(processes)) {
    was_loaded_ = true;
    nvml_ = std::make_unique<Nvml>();
    if (!nvml_->Start()) nvml_.reset();
  }
  GpuReading reading;
  if (!nvml_) return reading;
  int64_t percent_sum = 0, reporting = 0;
  for (const auto& [device, bytes] : nvml_->UsedBy(processes)) {
    if (bytes) reading.memory_bytes = reading.memory_bytes.value_or(0) + *bytes;
    if (Utilization busy{}; nvml_->Call("nvmlDeviceGetUtilizationRates", device, &busy)) {
      percent_sum += busy.gpu;
      reporting++;
    }
  }
  if (reporting > 0) reading.busy_percent = percent_sum / reporting;
  return reading;
}

}  // namespace guard
