#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace guard {

struct Options {
  std::string folder;                    // Where the start and exit records go.
  std::optional<int64_t> deadline_ms;    // On CLOCK_MONOTONIC. Nothing lives past it.
  int64_t grace_ms = 0;                  // Between SIGTERM and SIGKILL, inside the deadline.
  std::optional<std::string> need_lock;  // The launch ends once nobody holds this lock.
  std::vector<std::string> outputs;      // Synced before a success is recorded.
  std::vector<std::string> run;
  std::vector<std::string> check;
};

// Throws std::invalid_argument.
Options ParseOptions(const std::vector<std::string>& arguments);

}  // namespace guard
