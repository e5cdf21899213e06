#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace tritium {

struct FilePosition {
  std::string path;
  uint64_t offset = 0;
};

// An existing file, seen from a position in it. Many threads may use one at once.
class File {
 public:
  enum class Access { kRead, kWrite };

  // `contents` says, in errors, what lies at the position.
  File(FilePosition position, Access access, std::string contents);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void read(uint64_t offset, void* target, size_t bytes) const;
  void write(uint64_t offset, const void* source, size_t bytes) const;

  // Refuses the contents as bad input, naming them and the file.
  [[noreturn]] void refuse(const std::string& fault) const;

 private:
  [[noreturn]] void failCall(const char* verb, int code) const;

  FilePosition position_;
  std::string contents_;
  int descriptor_;
};

}  // namespace tritium
