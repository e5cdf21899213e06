#pragma once

#include <cstdint>
#include <string>

#include "job.h"
#include "supervisor.h"

namespace guard {

// What the guard leaves for a daemon that may not be there yet. Failures throw std::system_error.
class Records {
 public:
  explicit Records(const std::string& folder);

  // Fails when the launch has started before, so that nothing runs twice.
  void WriteStart() const;
  void WriteStart(const JobStart& start) const;
  void WriteExit(const Ending& ending, const char* phase, int64_t ended_mono_ms) const;

 private:
  int folder_;  // A descriptor, so that the records follow a folder that is moved.
};

// Syncs a file or a whole folder, and each folder that leads to it. A missing path is no error.
void SyncOutput(const std::string& path);

}  // namespace guard
