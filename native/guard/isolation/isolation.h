// Chooses and applies the method that isolates a launch. The guard itself stays outside.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace guard {

constexpr int kCannotIsolateStatus = 125;

struct Isolation {
  std::string method;                 // "namespaces", "landlock" or "none".
  std::optional<std::string> reason;  // Why no stronger method is used.
};

// Finds the strongest method that works here.
Isolation ProbeIsolation();

// The start of a command line that runs the rest of it in the sandbox: `tritium-guard --enter METHOD FILE`.
std::vector<std::string> EnterCommand(const std::string& method, const std::string& sandbox_file);

// Carries out such a command line. If the sandbox cannot be set up, it exits and runs nothing.
[[noreturn]] void Enter(const std::string& method, const std::string& sandbox_file,
                        const std::vector<std::string>& command);

// Landlock is set up in the guard, which must stay to serve the launch. A child enters the sandbox by calling
// the result, and exits if it cannot.
std::function<void()> PrepareLandlock(const std::string& sandbox_file, const std::string& launch_folder);

}  // namespace guard
