#pragma once

#include <string>

namespace guard {

// Syncs a file or a whole folder, and each folder that leads to it. A missing path is no error.
// Returns false if the disk lacked space but no byte was lost, so that a later sync can finish the job.
// Other failures throw std::system_error.
bool SyncOutput(const std::string& path);

}  // namespace guard
