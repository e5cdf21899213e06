#pragma once

#include <stdexcept>
#include <string>

namespace tritium {

// A failure that a user can act on. It reaches JavaScript as a TritiumError of the same kind.
class Failure : public std::runtime_error {
 public:
  static Failure input(const std::string& message) { return {"input", message}; }
  static Failure stage(const std::string& message) { return {"stage", message}; }
  static Failure storage(const std::string& message) { return {"storage", message}; }

  const char* kind() const { return kind_; }

 private:
  Failure(const char* kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  const char* kind_;
};

}  // namespace tritium
