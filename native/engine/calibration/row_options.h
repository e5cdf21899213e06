#pragma once

#include <array>
#include <span>

#include "kernels/kernels.h"
#include "model/ladder.h"

namespace tritium {

// A row's best scale with some number of planes, and the error that rounding is then expected to leave.
struct RowOption {
  float scale;
  double error;
};

// By planes - 1.
using RowOptions = std::array<RowOption, kMaxLadderPlanes>;

// weights[cols] and scratch[cols], for the costs of Feedback. A scale that f16 cannot hold is infinite.
RowOptions findRowOptions(const Kernels& kernels, const float* weights, std::span<const float> costs,
                          float* scratch);

}  // namespace tritium
