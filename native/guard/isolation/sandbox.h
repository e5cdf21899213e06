// What a launch must not reach, and what it sees in place of the working tree. docs/isolation.md has more.
#pragma once

#include <string>
#include <vector>

namespace guard {

struct Mount {
  std::string source;
  std::string target;
};

// Every path is absolute. Any of them may be missing.
struct Sandbox {
  std::vector<std::string> hidden;   // Files and folders, which may be nested.
  std::vector<std::string> exposed;  // Inside hidden folders, and still readable and writable.
  std::vector<Mount> mounts;         // Made in this order, and only in a namespace.
};

// Reads the file that src/executors/guard.ts writes. Throws if it is missing or incomplete.
Sandbox ReadSandbox(const std::string& path);

}  // namespace guard
