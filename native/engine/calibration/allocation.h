#pragma once

#include <cstdint>
#include <vector>

#include "calibration/row_options.h"

namespace tritium {

struct MatrixOptions {
  size_t cols;
  // True for the embedding and the head.
  bool isVocabulary;
  // Errors are weighted so that they can be compared across matrices.
  std::vector<RowOptions> rows;
};

// Returns the number of planes as [matrix][row]. Every row gets one. Further planes go greedily to the row
// that loses the most error per byte, while the `ladder` tensors still fit in `bytes`.
std::vector<std::vector<uint8_t>> allocatePlanes(const std::vector<MatrixOptions>& matrices, size_t bytes);

}  // namespace tritium
