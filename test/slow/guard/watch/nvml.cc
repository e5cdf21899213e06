// A stand-in for NVML with three devices. The file `gpu-user` holds the pid that uses the first two.
// Another process uses the last two.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <fstream>

namespace {

struct ProcessInfo {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
};

constexpr unsigned kStranger = 4'000'000;
constexpr unsigned long long kGib = 1ULL << 30;

}  // namespace

extern "C" {

int nvmlInit_v2() {
  std::ofstream("nvml-started");
  while (access("nvml-hangs", F_OK) == 0) pause();
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 3;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t* device) {
  *device = index;
  return 0;
}

int nvmlDeviceGetUUID(intptr_t device, char* uuid, unsigned length) {
  std::snprintf(uuid, length, "GPU-%d000-abcd", static_cast<int>(device));
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t device, unsigned* count, ProcessInfo* found) {
  *count = 0;
  if (device > 0) found[(*count)++] = {kStranger, 20 * kGib, ~0U, ~0U};
  if (unsigned pid = 0; device < 2 && std::ifstream("gpu-user") >> pid)
    found[(*count)++] = {pid, 3 * kGib, ~0U, ~0U};
  return 0;
}

int nvmlDeviceGetUtilizationRates(intptr_t device, unsigned* rates) {
  rates[0] = 90 - 20 * static_cast<unsigned>(device);
  rates[1] = 1;
  return 0;
}

int nvmlDeviceGetMemoryInfo(intptr_t, unsigned long long* memory) {
  memory[0] = 80 * kGib;
  memory[1] = 59 * kGib;
  memory[2] = 21 * kGib;
  return 0;
}
}
