// Tells whether a launch has written anything: to its log or its spool, or under its outputs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "../options.h"

namespace guard {

class Activity {
 public:
  explicit Activity(const Options& options);

  // Whether the log or the spool has changed since the last call.
  bool HaveStreamsChanged();
  // The same for the files at or under the watched paths. This walks their folders.
  bool HaveFilesChanged();

 private:
  std::vector<int> streams_;  // Descriptors, which follow a run's folder that is moved.
  std::vector<std::string> paths_;
  size_t streams_fingerprint_ = 0;
  size_t files_fingerprint_ = 0;
};

}  // namespace guard
