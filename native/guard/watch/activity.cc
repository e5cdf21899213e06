#include "activity.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

namespace guard {
namespace {

// These change while a launch hangs: tritium's own records, and the system figures that wandb logs.
constexpr std::string_view kIgnoredFolders[] = {".tritium", ".git", "wandb"};

size_t Fingerprint(const struct stat& file) {
  const int64_t stamp[] = {static_cast<int64_t>(file.st_ino), file.st_size, file.st_mtim.tv_sec,
                           file.st_mtim.tv_nsec};
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(stamp), sizeof stamp});
}

// Links are not followed, except for `path` itself.
size_t FingerprintOfTree(std::string path) {
  char* roots[] = {path.data(), nullptr};
  FTS* walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, nullptr);
  if (walk == nullptr) return 0;
  size_t sum = 0;
  while (FTSENT* entry = fts_read(walk)) {
    if (entry->fts_info == FTS_F) sum += Fingerprint(*entry->fts_statp);
    if (entry->fts_info == FTS_D && std::ranges::count(kIgnoredFolders, entry->fts_name) > 0) {
      fts_set(walk, entry, FTS_SKIP);
    }
  }
  fts_close(walk);
  return sum;
}

}  // namespace

Activity::Activity(const Options& options) : paths_(options.watched_paths) {
  for (const std::string& path : options.watched_streams) {
    streams_.push_back(open(path.c_str(), O_RDONLY | O_NONBLOCK));
  }
  HaveStreamsChanged();
  HaveFilesChanged();
}

bool Activity::HaveStreamsChanged() {
  size_t sum = 0;
  for (const int stream : streams_) {
    if (struct stat file{}; fstat(stream, &file) == 0) sum += Fingerprint(file);
  }
  return std::exchange(streams_fingerprint_, sum) != sum;
}

bool Activity::HaveFilesChanged() {
  size_t sum = 0;
  for (const std::string& path : paths_) sum += FingerprintOfTree(path);
  return std::exchange(files_fingerprint_, sum) != sum;
}

}  // namespace guard
