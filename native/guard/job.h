#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "options.h"

namespace guard {

struct JobStart {
  std::string job;
  std::string node;
  int64_t wall_ms = 0;
  int64_t mono_ms = 0;
  std::optional<int64_t> allowance_ms;  // What it was given, less what would pass the fence.
};

// Throws when the fence cannot be read, since nothing may then run.
JobStart StartOfJob(const Options& options);

// Whether a file that another machine may just have made exists.
bool ExistsNow(const std::string& path);

}  // namespace guard
