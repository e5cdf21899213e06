#pragma once

#include <string>
#include <vector>

namespace guard {

// Finds the other paths at which these real paths, or parts of them, are mounted. Containers and clusters
// often mount one file system in several places.
std::vector<std::string> MountedAliases(const std::vector<std::string>& paths);

}  // namespace guard
