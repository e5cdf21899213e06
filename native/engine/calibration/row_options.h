#pragma once

#include <array>
#include <span>

#include "kernels/kernels.h"
#include "model/ladder.h"

namespace tritium {

// A row's best scale for one number of planes, and the expected rounding error with that scale.
struct RowOption {
  float scale;
  double error;
};

// Indexed by planes - 1.
using RowOptions = std::array<RowOption, kMaxLadderPlanes>;

// Searches for the best scale of weights[cols] with each number of planes. costs[cols] come from
// ErrorFeedback, and scratch is [cols]. A scale too large for f16 is returned as infinity.
RowOptions findRowOptions(const Kernels& kernels, const float* weights, std::span<const float> costs,
                          float* scratch);

}  // namespace tritium
