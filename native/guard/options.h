#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace guard {

struct Options {
  std::string folder;                    // Where the start and exit records go.
  std::optional<int64_t> deadline_ms;    // On CLOCK_MONOTONIC. No process outlives it.
  int64_t grace_ms = 0;                  // Between SIGTERM and SIGKILL, inside the deadline.
  std::optional<std::string> need_lock;  // The launch ends once nobody holds this lock.
  std::vector<std::string> outputs;      // Synced before a success is recorded.
  std::vector<std::string> run;
  std::vector<std::string> check;
  std::vector<std::string> prefix;           // Goes before both, and runs outside the sandbox.
  int64_t heartbeat_bound_ms = 50'000;       // How long the launch may outlive its last heartbeat.
  std::optional<int64_t> last_heartbeat_ms;  // Of the record that the daemon has already synced.

  std::optional<int64_t> memory_bytes;       // The most that its processes may hold together.
  std::optional<int64_t> stall_ms;           // How long it may leave all of the following unchanged.
  std::vector<std::string> watched_streams;  // Files that exist, and only grow.
  std::vector<std::string> watched_paths;    // Files and folders, which may be missing.

  // A method, or for a job "best" or "required", which leave the choice to a probe on its node.
  std::optional<std::string> isolation;
  std::string sandbox_file;

  // A Slurm job's guard shares no clock with the daemon, so it works out its deadline as it starts.
  std::optional<std::string> job;
  std::optional<int64_t> allowance_ms;
  std::optional<std::string> fence;         // A file with the wall time by which every job must end.
  int64_t reserve_ms = 0;                   // How long before that time this launch must end.
  std::optional<std::string> stop_request;  // The launch ends once this file exists.
  std::optional<int64_t> stop_after_ms;     // Stop after this long, ahead of Slurm's time limit.
  std::optional<int> warn_signal;           // The signal that forwards a warning from Slurm.
};

// Throws std::invalid_argument.
Options ParseOptions(const std::vector<std::string>& arguments);

}  // namespace guard
