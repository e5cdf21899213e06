// The two files of a ladder matrix. Both begin with each row's planes as u8.
//   ladder-start: then each row's scale as f32, then the masters as f32.
//   ladder:       then each row's scale as f16, then each row's trits, plane by plane from the largest, as
//                 trit + 1, five to a byte with the first lowest. Each row starts a byte.
#pragma once

#include <span>
#include <vector>

#include "model/source.h"

namespace tritium {

// Reads either, and refuses whatever no writer can have written.
class LadderReader {
 public:
  LadderReader(const TensorSource& source, const MatrixShape& shape);

  size_t planes(size_t row) const { return planes_[row]; }
  float scale(size_t row) const { return scales_[row]; }
  // masters[cols], in levels. Those of a `ladder` are whole.
  void readMasters(float* masters, size_t row) const;
  void readWeights(float* weights, size_t row) const;

 private:
  void readScales();
  void readTrits(float* levels, size_t row) const;
  [[noreturn]] void refuseRow(size_t row, const std::string& fault) const;

  File file_;
  bool isStart_;
  size_t cols_;
  std::vector<uint8_t> planes_;
  std::vector<float> scales_;
  std::vector<size_t> offsets_;
};

// Writes a `ladder` from masters[rows x cols] and scales that f16 holds.
void writeLadder(ThreadPool& pool, const File& file, std::span<const uint8_t> planes, const float* scales,
                 const float* masters, size_t cols);

}  // namespace tritium
