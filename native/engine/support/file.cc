#include "support/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "support/failure.h"

namespace tritium {
namespace {

bool isPathError(int code) {
  return code == ENOENT || code == ENOTDIR || code == EISDIR || code == EACCES || code == EPERM ||
         code == ELOOP || code == ENAMETOOLONG || code == ESPIPE || code == ENXIO;
}

}  // namespace

File::File(FilePosition position, Access access, std::string contents)
    : position_(std::move(position)), contents_(std::move(contents)) {
  // O_NONBLOCK turns a named pipe into an error instead of a wait. Regular files ignore it.
  const int flags = (access == Access::kRead ? O_RDONLY : O_WRONLY) | O_CLOEXEC | O_NONBLOCK;
  descriptor_ = open(position_.path.c_str(), flags);
  if (descriptor_ < 0) failCall(access == Access::kRead ? "read" : "write", errno);
}

File::~File() { close(descriptor_); }

void File::read(uint64_t offset, void* target, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(target) + done, bytes - done,
                                static_cast<off_t>(position_.offset + offset + done));
    if (count == 0) refuse("is cut short by the end of the file");
    if (count < 0 && errno != EINTR) failCall("read", errno);
    if (count > 0) done += static_cast<size_t>(count);
  }
}

void File::write(uint64_t offset, const void* source, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pwrite(descriptor_, static_cast<const char*>(source) + done, bytes - done,
                                 static_cast<off_t>(position_.offset + offset + done));
    if (count == 0) failCall("write", ENOSPC);
    if (count < 0 && errno != EINTR) failCall("write", errno);
    if (count > 0) done += static_cast<size_t>(count);
  }
}

void File::refuse(const std::string& problem) const {
  throw Failure::input(position_.path + ": " + contents_ + " " + problem +
                       "; replace the file with an undamaged copy");
}

void File::failCall(const char* operation, int code) const {
  const std::string cause = position_.path + ": could not " + operation + " " + contents_ + " (" +
                            std::generic_category().message(code) + ")";
  if (isPathError(code)) throw Failure::input(cause + "; check that path and its permissions");
  throw Failure::storage(cause + "; free space or fix the disk, then repeat the command");
}

}  // namespace tritium
