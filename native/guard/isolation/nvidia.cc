#include "nvidia.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "../system.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

// CUDA looks nowhere else.
constexpr char kModprobe[] = "/usr/bin/nvidia-modprobe";

void CreateIfMissing(const std::string& device, std::vector<const char*> arguments) {
  if (access(device.c_str(), F_OK) == 0) return;
  arguments.insert(arguments.begin(), kModprobe);
  arguments.push_back(nullptr);
  pid_t pid = 0;
  if (posix_spawn(&pid, kModprobe, nullptr, nullptr, const_cast<char**>(arguments.data()), environ) == 0) {
    waitpid(pid, nullptr, 0);
  }
}

}  // namespace

void PrepareNvidiaDevices() {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if ((visible != nullptr && *visible == '\0') || access(kModprobe, X_OK) != 0) return;
  CreateIfMissing("/dev/nvidiactl", {"-c", "255"});
  if (access("/dev/nvidiactl", F_OK) != 0) return;
  CreateIfMissing("/dev/nvidia-uvm", {"-u", "-c", "0"});
  const std::string label = "Device Minor:";
  std::error_code error;
  for (const fs::path& gpu : fs::directory_iterator("/proc/driver/nvidia/gpus", error)) {
    const std::string information = ReadFile(gpu / "information");
    const size_t at = information.find(label);
    if (at == std::string::npos) continue;
    const std::string minor = std::to_string(std::atoi(&information[at + label.size()]));
    CreateIfMissing("/dev/nvidia" + minor, {"-c", minor.c_str()});
  }
}

}  // namespace guard
