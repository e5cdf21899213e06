#pragma once

#include <cstdint>
#include <vector>

#include "calibration/row_options.h"

namespace tritium {

struct MatrixOptions {
  size_t cols;
  // The embedding or the head.
  bool isVocabulary;
  // Their errors are comparable between matrices.
  std::vector<RowOptions> rows;
};

// Each matrix's planes by row. Every row gets one, and each further plane goes where it removes most
// error for its bytes, until the `ladder` tensors would outgrow `bytes`.
std::vector<std::vector<uint8_t>> allocatePlanes(const std::vector<MatrixOptions>& matrices, size_t bytes);

}  // namespace tritium
