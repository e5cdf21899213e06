#include "records.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <system_error>

namespace guard {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Fail(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

int CreateWith(int folder, const char* name, const std::string& text) {
  const int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (file < 0) Fail(name);
  errno = ENOSPC;  // A short write sets none.
  if (write(file, text.data(), text.size()) != static_cast<ssize_t>(text.size())) Fail(name);
  return file;
}

std::string Json(std::optional<int64_t> value) { return value ? std::to_string(*value) : "null"; }

const char* NameOf(Cause cause) {
  switch (cause) {
    case Cause::kDeadline:
      return "deadline";
    case Cause::kStopped:
      return "stopped";
    case Cause::kUnneeded:
      return "unneeded";
    case Cause::kExit:
      break;
  }
  return "exit";
}

void SyncEntry(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) Fail(path.string());
  // EINVAL: the file system has nothing to sync for this kind of entry.
  if (fsync(file) != 0 && errno != EINVAL) Fail(path.string());
  close(file);
}

}  // namespace

Records::Records(const std::string& folder) : folder_(open(folder.c_str(), O_DIRECTORY | O_CLOEXEC)) {
  if (folder_ < 0) Fail(folder);
}

void Records::WriteStart() const {
  close(CreateWith(folder_, "start.json", "{\"version\":1,\"pid\":" + std::to_string(getpid()) + "}\n"));
}

// It is synced before anything runs, so a record that is torn shows that nothing did.
void Records::WriteStart(const JobStart& start) const {
  if (faccessat(folder_, "start.json", F_OK, 0) == 0) {
    throw std::runtime_error("job " + start.job +
                             " runs nothing: its launch has started before, or was withdrawn");
  }
  const std::string text = "{\"version\":1,\"job\":\"" + start.job + "\",\"node\":\"" + start.node +
                           "\",\"wall\":" + Json(start.wall_ms) + ",\"mono_ms\":" + Json(start.mono_ms) +
                           ",\"allowance_ms\":" + Json(start.allowance_ms) + "}\n";
  const int file = CreateWith(folder_, "start.json", text);
  if (fsync(file) != 0 || close(file) != 0 || fsync(folder_) != 0) Fail("start.json");
}

void Records::WriteExit(const Ending& ending, const char* phase, int64_t ended_mono_ms) const {
  const std::string text = std::string("{\"version\":1,\"cause\":\"") + NameOf(ending.cause) +
                           "\",\"phase\":\"" + phase + "\",\"code\":" + Json(ending.code) +
                           ",\"signal\":" + Json(ending.signal) +
                           ",\"ended_mono_ms\":" + std::to_string(ended_mono_ms) + "}\n";
  const int file = CreateWith(folder_, "exit.tmp", text);
  if (fsync(file) != 0 || close(file) != 0 || renameat(folder_, "exit.tmp", folder_, "exit.json") != 0 ||
      fsync(folder_) != 0) {
    Fail("exit.json");
  }
}

void SyncOutput(const std::string& path) {
  if (!fs::exists(path)) return;
  if (fs::is_directory(path)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
      if (!entry.is_symlink() && (entry.is_regular_file() || entry.is_directory())) SyncEntry(entry.path());
    }
  }
  const fs::path run_folder = fs::current_path();
  fs::path reached = fs::canonical(path);
  SyncEntry(reached);
  const bool inside = *reached.lexically_relative(run_folder).begin() != "..";
  do {
    reached = reached.parent_path();
    SyncEntry(reached);
  } while (inside && reached != run_folder && reached.has_relative_path());
}

}  // namespace guard
