#include "isolation.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include "../processes.h"
#include "namespaces.h"
#include "nvidia.h"
#include "sandbox.h"

namespace guard {

Isolation ProbeIsolation() {
  const std::optional<std::string> no_namespaces = WhyNoNamespaces();
  if (!no_namespaces) return {"namespaces", {}};
  return {"none", no_namespaces};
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
    std::fprintf(stderr,
                 "tritium: cannot isolate this launch (%s); run the plan again, or give the stage "
                 "`isolation: none`\n",
                 error.what());
    _exit(kCannotIsolateStatus);
  }
  Execute(command);
}

}  // namespace guard
