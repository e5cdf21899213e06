#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace tritium {

struct FilePosition {
  std::string path;
  uint64_t offset = 0;
};

// An existing file, with offsets relative to a position in it. Thread-safe.
class File {
 public:
  enum class Access { kRead, kWrite };

  // `contents` describes the data at that position, for error messages.
  File(FilePosition position, Access access, std::string contents);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void read(uint64_t offset, void* target, size_t bytes) const;
  void write(uint64_t offset, const void* source, size_t bytes) const;

  // Throws an input error that names the file and its contents.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  [[noreturn]] void failCall(const char* operation, int code) const;

  FilePosition position_;
  std::string contents_;
  int descriptor_;
};

}  // namespace tritium
