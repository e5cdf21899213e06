#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace guard {

// kLost: the launch was cut off, though nobody asked for that and its command was not at fault.
enum class Cause { kExit, kDeadline, kStopped, kUnneeded, kLost, kStall, kMemory };

struct Usage {
  int64_t cpu_ms = 0;
  int64_t peak_memory_bytes = 0;
  int64_t peak_gpu_memory_bytes = 0;
};

// How a launch ended, as written to the exit record.
struct Ending {
  Cause cause = Cause::kExit;
  const char* phase = "run";
  std::optional<int> code;
  std::optional<int> signal;
  int64_t mono_ms = 0;
  // The programs that outlived the command and had to be killed.
  std::set<std::string> killed;
  // Those of them that were not known to be helpers. They put the outputs in doubt.
  std::set<std::string> unfinished;
  // The wait for them left no time for the check.
  bool check_skipped = false;
  // A program that outlived the command and then failed. `code` and `signal` are then that program's.
  std::optional<std::string> crashed;
  // A background job whose failure may have gone unnoticed, or been meant. It puts the outputs in doubt.
  std::optional<std::string> crashed_early;
  // The kernel killed one of its processes for lack of memory.
  bool out_of_memory = false;
  Usage usage;
  bool preemption_unknown = false;

  bool succeeded() const { return cause == Cause::kExit && code == 0; }
};

}  // namespace guard
