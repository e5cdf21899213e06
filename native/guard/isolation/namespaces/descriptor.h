#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "../../system.h"

namespace guard {

// Keeps a file or folder reachable after a mount has covered its path.
class Descriptor {
 public:
  explicit Descriptor(const std::string& path)
      : fd_(Checked(open(path.c_str(), O_PATH | O_CLOEXEC), "open " + path)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(fd_); }

  int fd() const { return fd_; }
  std::string path() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_;
};

}  // namespace guard
