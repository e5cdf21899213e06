#pragma once

#include <filesystem>
#include <string>

namespace guard {

// Whether an entry of the output `.`, which stands for all that a one-line run creates, is tritium's own.
bool IsTritiumFolder(const std::filesystem::path& path);

// Syncs a file or a whole folder, and each folder that leads to it. A missing path is no error.
// Returns false if the disk lacked space but no byte was lost, so that a later sync can finish the job.
// Other failures throw std::system_error.
bool SyncOutput(const std::string& path);

}  // namespace guard
