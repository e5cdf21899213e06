#include "support/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "support/failure.h"
#include "support/numbers.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace tritium {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMinChunkBytes = size_t{64} << 20;
// Larger than any machine's memory, and small enough that no sum of sizes overflows.
constexpr size_t kMaxArenaBytes = size_t{1} << 52;

Failure outOfMemory(size_t bytes) {
  return Failure::stage("could not allocate " + std::to_string(bytes) +
                        " bytes of memory; free some, or use a smaller model or shorter windows");
}

}  // namespace

Arena::~Arena() {
  for (std::span<std::byte> mapping : mappings_) {
    ASAN_UNPOISON_MEMORY_REGION(mapping.data(), mapping.size());
    munmap(mapping.data(), mapping.size());
  }
}

Matrix Arena::matrix(size_t rows, size_t cols) {
  constexpr size_t kLine = kCacheLine / sizeof(float);
  // An odd number of cache lines per row spreads a column over all cache sets.
  const size_t stride = (ceilDiv(cols, kLine) | 1) * kLine;
  return {allocate<float>(rows * stride), rows, cols, stride};
}

size_t Arena::bytes() const { return closedBytes_ + roundUp(usedBytes_, kHugePage); }

void* Arena::allocateBytes(size_t bytes) {
  if (bytes > kMaxArenaBytes || closedBytes_ > kMaxArenaBytes) throw outOfMemory(closedBytes_ + bytes);
  // The extra cache line lets AddressSanitizer catch an overrun.
  const size_t padded = roundUp(bytes, kCacheLine) + kCacheLine;
  if (usedBytes_ + padded > chunkBytes_) openChunk(std::max(kMinChunkBytes, roundUp(padded, kHugePage)));
  usedBytes_ += padded;
  if (mode_ == Mode::kMeasure) return nullptr;
  std::byte* start = chunk_ + usedBytes_ - padded;
  ASAN_POISON_MEMORY_REGION(start + bytes, padded - bytes);
  return start;
}

void Arena::openChunk(size_t bytes) {
  if (mode_ == Mode::kAllocate) {
    const size_t mapped = bytes + kHugePage;
    void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw outOfMemory(this->bytes() + bytes);
    mappings_.emplace_back(static_cast<std::byte*>(start), mapped);
    chunk_ = reinterpret_cast<std::byte*>(roundUp(reinterpret_cast<uintptr_t>(start), kHugePage));
    madvise(chunk_, bytes, MADV_HUGEPAGE);  // Only a hint: small pages give the same results.
  }
  closedBytes_ = this->bytes();
  chunkBytes_ = bytes;
  usedBytes_ = 0;
}

}  // namespace tritium
