#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "files.h"
#include "kernel.h"

namespace guard {

// A thread of the stage that waits in a system call for the broker's answer.
class Caller {
 public:
  Caller(int listener, const kernel::Notification& notification)
      : listener_(listener), notification_(notification) {}

  pid_t thread() const { return static_cast<pid_t>(notification_.thread); }
  const seccomp_data& call() const { return notification_.call; }

  // Returns how many bytes of the caller's memory could be read.
  size_t Read(uint64_t address, void* buffer, size_t size) const;
  void Write(uint64_t address, void* buffer, size_t size) const;
  // Empty if the string cannot be read.
  std::string ReadPath(uint64_t address) const;

  // Runs the action with the caller's user and groups, and gives it the caller's umask. Does nothing if the
  // caller has gone, or has another root folder, so that its paths mean something else.
  void ActAs(const std::function<void(mode_t umask)>& action) const;

  // Answers with the result of a system call: 0, or -1 with errno.
  void Return(long result);
  void Fail(int error);
  void ReturnFile(Fd file, bool closes_on_exec);
  // Unless it has been answered, the call goes on to the kernel, where Landlock judges it.
  void Finish();

 private:
  // If so, its id has not passed to another thread.
  bool IsWaiting() const;
  void Answer(int64_t value, int error, uint32_t flags);

  const int listener_;
  const kernel::Notification notification_;
  bool is_answered_ = false;
};

}  // namespace guard
