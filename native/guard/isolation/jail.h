// Runs a stranger's commands, as `audit replay` of a bundle must. Where a stage's sandbox hides a few paths,
// a jail shows only a few, and has no network and no view of other processes.
#pragma once

#include <string>
#include <vector>

namespace guard {

// Carries out `tritium-guard --jail ROOT [ro|rw SOURCE TARGET]... -- COMMAND...`, and exits with the
// command's status once nothing in the jail is left. ROOT becomes the writable root, and must already have
// dev, proc and every TARGET. If the jail cannot be set up, nothing runs and the status is 125.
[[noreturn]] void RunInJail(const std::vector<std::string>& arguments);

}  // namespace guard
