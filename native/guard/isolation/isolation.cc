#include "isolation.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include "../processes.h"
#include "landlock.h"
#include "namespaces.h"
#include "nvidia.h"
#include "sandbox.h"

namespace guard {
namespace {

[[noreturn]] void ExitWithoutIsolation(const std::string& cause) {
  std::fprintf(stderr,
               "tritium: cannot isolate this launch (%s); run the plan again, or give the stage "
               "`isolation: none`\n",
               cause.c_str());
  _exit(kCannotIsolateStatus);
}

}  // namespace

Isolation ProbeIsolation() {
  const std::optional<std::string> no_namespaces = WhyNoNamespaces();
  if (!no_namespaces) return {"namespaces", {}};
  const std::optional<std::string> no_landlock = WhyNoLandlock();
  if (!no_landlock) return {"landlock", no_namespaces};
  return {"none", *no_namespaces + "; " + *no_landlock};
}

std::vector<std::string> EnterCommand(const std::string& method, const std::string& sandbox_file) {
  return {std::filesystem::read_symlink("/proc/self/exe"), "--enter", method, sandbox_file};
}

void Enter(const std::string& method, const std::string& sandbox_file,
           const std::vector<std::string>& command) {
  try {
    const Sandbox sandbox = ReadSandbox(sandbox_file);
    PrepareNvidiaDevices();
    if (method == "namespaces") {
      EnterNamespaces(sandbox);
    } else {
      throw std::invalid_argument("unknown method " + method);
    }
  } catch (const std::exception& error) {
    ExitWithoutIsolation(error.what());
  }
  Execute(command);
}

std::function<void()> PrepareLandlock(const std::string& sandbox_file, const std::string& launch_folder) try {
  const Sandbox sandbox = ReadSandbox(sandbox_file);
  PrepareNvidiaDevices();
  return [landlock = std::make_shared<Landlock>(sandbox, launch_folder)] {
    try {
      landlock->Enter();
    } catch (const std::exception& error) {
      ExitWithoutIsolation(error.what());
    }
  };
} catch (const std::exception& error) {
  return [cause = std::string(error.what())] { ExitWithoutIsolation(cause); };
}

}  // namespace guard
