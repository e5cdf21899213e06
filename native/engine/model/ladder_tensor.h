// The two encodings of a ladder matrix. Both begin with each row's plane count as u8.
//   ladder-start: then each row's scale as f32, then the masters as f32.
//   ladder:       then each row's scale as f16, then each row's trits, plane by plane from the largest, as
//                 trit + 1, five to a byte with the first lowest. Each row starts on a byte boundary.
#pragma once

#include <span>
#include <vector>

#include "model/source.h"

namespace tritium {

// Reads and validates either encoding.
class LadderReader {
 public:
  LadderReader(const TensorSource& source, const MatrixShape& shape);

  size_t planes(size_t row) const { return planes_[row]; }
  float scale(size_t row) const { return scales_[row]; }
  // Reads masters[cols], in units of the row's scale. In a `ladder` they are integers.
  void readMasters(float* masters, size_t row) const;
  // Reads weights[cols] = scale * level.
  void readWeights(float* weights, size_t row) const;
  // Reads levels[count x cols] of a `ladder`.
  void readLevels(int8_t* levels, size_t first, size_t count) const;

 private:
  void readScales();
  [[noreturn]] void refuseRow(size_t row, const std::string& problem) const;

  File file_;
  bool isStart_;
  size_t cols_;
  std::vector<uint8_t> planes_;
  std::vector<float> scales_;
  std::vector<size_t> offsets_;
};

// Writes a `ladder` from planes[rows], scales[rows] and masters[rows x cols]. Scales must be exact in f16.
void writeLadder(ThreadPool& pool, const File& file, std::span<const uint8_t> planes, const float* scales,
                 const float* masters, size_t cols);

}  // namespace tritium
