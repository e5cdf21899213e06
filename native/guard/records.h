#pragma once

#include <string>

#include "ending.h"
#include "job.h"

namespace guard {

std::string Json(const Isolation& isolation);

// Writes the start and exit records, which a daemon may read much later. Failures throw std::system_error.
class Records {
 public:
  explicit Records(const std::string& folder);

  // Fails when the launch has started before, so that nothing runs twice.
  void WriteStart() const;
  void WriteStart(const JobStart& start) const;
  // Reserves space, so that a disk that fills meanwhile does not lose the exit record.
  void ReserveExit() const;
  // Returns false if even so there is no space, as on a file system that never overwrites in place.
  bool WriteExit(const Ending& ending) const;

 private:
  int folder_;  // A descriptor, so that the records follow a folder that is moved.
};

}  // namespace guard
