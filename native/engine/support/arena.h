#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "support/matrix.h"

namespace tritium {

// Hands out zeroed memory on huge pages and returns all of it to the system at once.
// A measuring arena only counts, so the code that lays a model out also predicts its size.
class Arena {
 public:
  enum class Mode { kAllocate, kMeasure };

  explicit Arena(Mode mode = Mode::kAllocate) : mode_(mode) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename Element>
  Element* take(size_t count) {
    return static_cast<Element*>(takeBytes(count * sizeof(Element)));
  }

  // Each row starts a cache line.
  Matrix matrix(size_t rows, size_t cols);

  // The resident size once everything that was taken has been touched.
  size_t bytes() const;

 private:
  void* takeBytes(size_t bytes);
  void openChunk(size_t bytes);

  Mode mode_;
  std::vector<std::span<std::byte>> mappings_;
  size_t closedBytes_ = 0;
  std::byte* chunk_ = nullptr;
  size_t chunkBytes_ = 0;
  size_t usedBytes_ = 0;
};

}  // namespace tritium
