// Rounds rows to a block grid with error feedback. Each block's scale, and each group's multipliers, are
// chosen when rounding reaches them, from the weights as compensated so far.
#pragma once

#include <vector>

#include "blocks/block_file.h"
#include "calibration/error_feedback.h"

namespace tritium {

struct RoundedRows {
  BlockRows blocks;  // with remainders
  // By row: e H e^T, for its error e and the damped Hessian H. Not finite if a scale is too large for f16.
  std::vector<float> losses;
  std::vector<float> errors;  // [rows x cols]: the weights minus their rounded values
};

// Rounds weights[rows x cols], with rows <= kPanel. The feedback must keep the grid's blocks and groups
// together.
RoundedRows roundToGrid(const Kernels& kernels, const ErrorFeedback& feedback, const BlockGrid& grid,
                        const float* weights, size_t rows);

}  // namespace tritium
