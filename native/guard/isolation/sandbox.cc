#include "sandbox.h"

#include <fstream>
#include <stdexcept>

namespace guard {

// The file is a series of words that each end in a null byte, so no path needs quoting.
Sandbox ReadSandbox(const std::string& path) {
  std::ifstream file(path);
  const auto next = [&] {
    std::string word;
    if (!std::getline(file, word, '\0')) throw std::runtime_error(path + " is missing or incomplete");
    return word;
  };
  Sandbox sandbox;
  for (std::string kind = next(); kind != "end"; kind = next()) {
    if (kind == "hide") {
      sandbox.hidden.push_back(next());
    } else if (kind == "expose") {
      sandbox.exposed.push_back(next());
    } else if (kind == "mount") {
      sandbox.mounts.push_back({next(), next()});
    } else {
      throw std::runtime_error(path + " has the unknown entry " + kind);
    }
  }
  return sandbox;
}

}  // namespace guard
