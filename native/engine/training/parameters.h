#pragma once

#include <span>
#include <vector>

#include "kernels/processor.h"
#include "model/decoder.h"
#include "support/file.h"

namespace tritium {

enum class StateArray { kMasters, kFirstMoments, kSecondMoments };

// A run of one state array, and where a checkpoint keeps it.
struct StateRange {
  FilePosition position;
  StateArray array;
  size_t start;
  size_t count;
};

// What trains: masters and moments, each one array of all matrices in canonical order, and the planes
// fitted to the masters.
class Parameters {
 public:
  // Adds every matrix to the decoder.
  Parameters(Arena& arena, Processor& processor, Decoder& decoder, size_t planes);

  void load(const ModelSource& source);
  void save(std::span<const StateRange> ranges) const;
  // Refuses ranges that do not cover each array exactly once.
  void checkCoverage(std::span<const StateRange> ranges) const;
  void restore(std::span<const StateRange> ranges);

  const Architecture& architecture() const { return architecture_; }
  const TernaryWeights& weights(size_t matrix) const { return *matrices_[matrix].weights; }
  AdamState state(size_t matrix, size_t row) const;
  // Fits a row's planes to its masters. residual[cols] is scratch.
  void requantise(size_t matrix, size_t row, float* residual) const;

 private:
  struct Entry {
    TernaryWeights* weights;
    size_t start;
  };

  std::span<float> valuesOf(const StateRange& range) const;
  // False when a scale is not finite.
  bool requantiseRows(size_t matrix, size_t first, size_t count) const;

  Processor& processor_;
  const Architecture& architecture_;
  std::vector<Entry> matrices_;
  size_t elements_ = 0;
  AdamState arrays_;
};

}  // namespace tritium
