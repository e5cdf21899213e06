#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "support/matrix.h"

namespace tritium {

// A bump allocator of zeroed memory on huge pages, which is all freed at once. In kMeasure mode it only
// counts bytes, so that the code that allocates a model can also predict its size.
class Arena {
 public:
  enum class Mode { kAllocate, kMeasure };

  explicit Arena(Mode mode = Mode::kAllocate) : mode_(mode) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename Element>
  Element* allocate(size_t count) {
    return static_cast<Element*>(allocateBytes(count * sizeof(Element)));
  }

  // Allocates a matrix whose rows are aligned to cache lines.
  Matrix matrix(size_t rows, size_t cols);

  // Returns the resident size once every allocation has been touched.
  size_t bytes() const;

 private:
  void* allocateBytes(size_t bytes);
  void openChunk(size_t bytes);

  Mode mode_;
  std::vector<std::span<std::byte>> mappings_;
  size_t closedBytes_ = 0;
  std::byte* chunk_ = nullptr;
  size_t chunkBytes_ = 0;
  size_t usedBytes_ = 0;
};

}  // namespace tritium
