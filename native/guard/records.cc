#include "records.h"

#include <fcntl.h>
#include <unistd.h>

#include <cctype>
#include <optional>
#include <stdexcept>

#include "system.h"

namespace guard {
namespace {

// The record is padded to this size, which is that of the reserved file.
constexpr size_t kExitRecordBytes = 1024;
constexpr size_t kMaxNameListBytes = 250;

bool WriteAll(int file, const std::string& text) {
  errno = ENOSPC;  // A short write sets none.
  return write(file, text.data(), text.size()) == std::ssize(text);
}

int CreateWith(int folder, const char* name, const std::string& text) {
  const int file = Checked(openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), name);
  return Checked(WriteAll(file, text) ? file : -1, name);
}

std::string Json(std::optional<int64_t> value) { return value ? std::to_string(*value) : "null"; }

// Quotes a name, dropping any character that would need escaping.
std::string JsonName(std::string name) {
  std::erase_if(name, [](unsigned char each) { return !std::isprint(each) || each == '"' || each == '\\'; });
  return '"' + (name.empty() ? "unknown" : name) + '"';
}

std::string JsonNames(const std::set<std::string>& names) {
  std::string list;
  for (const std::string& name : names) {
    if (list.size() < kMaxNameListBytes) list.append(list.empty() ? "" : ",").append(JsonName(name));
  }
  return '[' + list + ']';
}

const char* CauseName(Cause cause) {
  switch (cause) {
    case Cause::kDeadline:
      return "deadline";
    case Cause::kStopped:
      return "stopped";
    case Cause::kUnneeded:
      return "unneeded";
    case Cause::kLost:
      return "lost";
    case Cause::kStall:
      return "stall";
    case Cause::kMemory:
      return "memory";
    case Cause::kExit:
      break;
  }
  return "exit";
}

std::string Json(const Usage& usage) {
  const int64_t gpu_bytes = usage.peak_gpu_memory_bytes;
  return "{\"cpu_ms\":" + Json(usage.cpu_ms) + ",\"peak_memory_bytes\":" + Json(usage.peak_memory_bytes) +
         (gpu_bytes > 0 ? ",\"peak_gpu_memory_bytes\":" + Json(gpu_bytes) : "") + "}";
}

std::string Json(const Ending& ending) {
  std::string text = "{\"version\":1,\"cause\":" + JsonName(CauseName(ending.cause)) +
                     ",\"phase\":" + JsonName(ending.phase) + ",\"code\":" + Json(ending.code) +
                     ",\"signal\":" + Json(ending.signal) + ",\"ended_mono_ms\":" + Json(ending.mono_ms);
  if (!ending.killed.empty()) text += ",\"killed\":" + JsonNames(ending.killed);
  if (ending.succeeded()) {
    if (!ending.unfinished.empty()) text += ",\"unfinished\":" + JsonNames(ending.unfinished);
    if (ending.check_skipped) text += ",\"check_skipped\":true";
    if (ending.crashed_early) text += ",\"crashed_early\":" + JsonName(*ending.crashed_early);
  }
  if (ending.crashed) text += ",\"crashed\":" + JsonName(*ending.crashed);
  if (ending.out_of_memory) text += ",\"out_of_memory\":true";
  if (ending.preemption_unknown) text += ",\"preemption_unknown\":true";
  return text + ",\"usage\":" + Json(ending.usage) + "}\n";
}

}  // namespace

std::string Json(const Isolation& isolation) {
  return "{\"method\":" + JsonName(isolation.method) +
         (isolation.reason ? ",\"reason\":" + JsonName(*isolation.reason) : "") + "}";
}

Records::Records(const std::string& folder)
    : folder_(Checked(open(folder.c_str(), O_DIRECTORY | O_CLOEXEC), folder)) {}

void Records::WriteStart() const {
  close(CreateWith(folder_, "start.json", "{\"version\":1,\"pid\":" + std::to_string(getpid()) + "}\n"));
}

// A job's start record is synced before anything runs, so a torn record proves that nothing ran.
void Records::WriteStart(const JobStart& start) const {
  if (faccessat(folder_, "start.json", F_OK, 0) == 0) {
    throw std::runtime_error("job " + start.job +
                             " runs nothing: its launch has started before, or was withdrawn");
  }
  const std::string text = "{\"version\":1,\"job\":" + JsonName(start.job) +
                           ",\"node\":" + JsonName(start.node) + ",\"wall\":" + Json(start.wall_ms) +
                           ",\"mono_ms\":" + Json(start.mono_ms) +
                           ",\"allowance_ms\":" + Json(start.allowance_ms) +
                           (start.isolation ? ",\"isolation\":" + Json(*start.isolation) : "") + "}\n";
  const int file = CreateWith(folder_, "start.json", text);
  if (fsync(file) != 0 || close(file) != 0 || fsync(folder_) != 0) Checked(-1, "start.json");
}

void Records::ReserveExit() const {
  close(CreateWith(folder_, "exit.tmp", std::string(kExitRecordBytes, ' ')));
}

bool Records::WriteExit(const Ending& ending) const {
  std::string text = Json(ending);
  text.resize(kExitRecordBytes, ' ');
  const int file = openat(folder_, "exit.tmp", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  const bool is_written = file >= 0 && WriteAll(file, text) && fsync(file) == 0 &&
                          renameat(folder_, "exit.tmp", folder_, "exit.json") == 0 && fsync(folder_) == 0;
  if (!is_written && errno != ENOSPC && errno != EDQUOT) Checked(-1, "exit.json");
  if (file >= 0) close(file);
  return is_written;
}

}  // namespace guard
