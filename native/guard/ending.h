#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace guard {

// kLost: the launch was cut off by no request, and by no fault of its command.
enum class Cause { kExit, kDeadline, kStopped, kUnneeded, kLost };

// How a launch ended. It becomes the exit record.
struct Ending {
  Cause cause = Cause::kExit;
  const char* phase = "run";
  std::optional<int> code;
  std::optional<int> signal;
  int64_t mono_ms = 0;
  std::set<std::string> killed;  // The programs that outlived the command, and had to be ended.
  bool writer_stalled = false;   // One of them had an output open.
  bool writer_endless = false;   // They never stopped, in a launch with no deadline.
  std::optional<std::string>
      crashed;  // The program that outlived the command and failed. The status is its own.
  bool out_of_memory = false;
  bool preemption_unknown = false;

  bool succeeded() const { return cause == Cause::kExit && code == 0; }
};

}  // namespace guard
