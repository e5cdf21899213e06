// Isolation without namespaces. Landlock denies what is hidden, and with it whatever is created later in an
// ancestor of a hidden path. A broker in the guard performs those other calls for the stage.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "landlock/files.h"
#include "sandbox.h"

namespace guard {

// Tries it in a child, which it waits for. No value means that it works.
std::optional<std::string> WhyNoLandlock();

class Landlock {
 public:
  // `own_folder` takes temporary files, until the object is destroyed.
  Landlock(const Sandbox& sandbox, const std::string& own_folder);
  ~Landlock();

  // Called in a child of the guard, just before it executes the command.
  void Enter() const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;  // The broker's threads share it.
  Fd broker_;
};

}  // namespace guard
