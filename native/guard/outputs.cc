#include "outputs.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <string_view>
#include <vector>

#include "system.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

size_t Checksum(int file, const fs::path& path) {
  std::vector<char> buffer(1 << 20);
  size_t sum = 0;
  for (off_t offset = 0;;) {
    const int length = Checked(static_cast<int>(pread(file, buffer.data(), buffer.size(), offset)), path);
    if (length == 0) return sum;
    sum = sum * 31 + std::hash<std::string_view>()({buffer.data(), static_cast<size_t>(length)});
    offset += length;
  }
}

// Linux may discard pages that it could not write, and a second fsync then succeeds without them. Dropping
// the cache and reading again reveals that, since pages that are still dirty cannot be dropped.
bool HasLostBytes(int file, const fs::path& path) {
  const size_t cached = Checksum(file, path);
  posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  return Checksum(file, path) != cached;
}

bool SyncEntry(const fs::path& path) {
  const int file = Checked(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), path);
  // EINVAL: the file system has nothing to sync for this kind of entry.
  const int error = fsync(file) == 0 || errno == EINVAL ? 0 : errno;
  const bool lacks_space = error == ENOSPC || error == EDQUOT;
  if (lacks_space ? fs::is_regular_file(path) && HasLostBytes(file, path) : error != 0) {
    throw std::system_error(error, std::generic_category(), path);
  }
  close(file);
  return !lacks_space;
}

}  // namespace

bool IsTritiumFolder(const fs::path& path) { return path == "./.tritium" || path == "./recovery"; }

bool SyncOutput(const std::string& path) {
  if (!fs::exists(path)) return true;
  bool is_synced = true;
  if (fs::is_directory(path)) {
    for (fs::recursive_directory_iterator entry(path), end; entry != end; ++entry) {
      if (IsTritiumFolder(entry->path())) {
        entry.disable_recursion_pending();
      } else if (!entry->is_symlink() && (entry->is_regular_file() || entry->is_directory())) {
        is_synced &= SyncEntry(entry->path());
      }
    }
  }
  const fs::path run_folder = fs::current_path();
  fs::path reached = fs::canonical(path);
  is_synced &= SyncEntry(reached);
  if (reached == run_folder) return is_synced;
  const bool inside = *reached.lexically_relative(run_folder).begin() != "..";
  do {
    reached = reached.parent_path();
    is_synced &= SyncEntry(reached);
  } while (inside && reached != run_folder && reached.has_relative_path());
  return is_synced;
}

}  // namespace guard
