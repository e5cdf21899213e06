#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <system_error>

namespace guard {

constexpr int64_t kNever = INT64_MAX;

inline int64_t ClockMs(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

inline int64_t MonotonicMs() { return ClockMs(CLOCK_MONOTONIC); }
inline int64_t ThreadCpuMs() { return ClockMs(CLOCK_THREAD_CPUTIME_ID); }

// Returns the result of a system call, or throws its errno as std::system_error.
inline int Checked(int result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// Empty if the file cannot be read.
inline std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Reads the line that starts with `name` in one of the kernel's tables, such as /proc/meminfo.
inline std::optional<int64_t> NumberAfter(const std::string& table, const std::string& name) {
  const size_t at = ('\n' + table).find('\n' + name);
  return at == std::string::npos ? std::nullopt
                                 : std::optional<int64_t>(std::atoll(&table[at + name.size()]));
}

}  // namespace guard
