#include "calibration/row_options.h"

#include <algorithm>
#include <cmath>

namespace tritium {
namespace {

// The step that suits normally distributed weights, in their standard deviations.
constexpr float kNormalStep[kMaxLadderPlanes] = {1.22f, 0.53f, 0.215f, 0.083f};
// Candidates lie this far from that step towards the one that clips nothing.
constexpr float kCandidates[] = {0, 0.12f, 0.3f, 0.6f, 1};
constexpr float kLeastHalf = 0x1p-24f;

}  // namespace

RowOptions findRowOptions(const Kernels& kernels, const float* weights, std::span<const float> costs,
                          float* scratch) {
  const size_t cols = costs.size();
  for (size_t col = 0; col < cols; ++col) scratch[col] = std::abs(weights[col]);
  const float largest = kernels.largest(scratch, cols);
  if (largest == 0) return {};
  const float deviation = std::sqrt(kernels.dot(weights, weights, cols) / static_cast<float>(cols));
  // Within reach, an error is taken to be uniform over a step. Feedback makes the exact one unknowable.
  const double roundingCost = kernels.sum(costs.data(), cols) / 12.0;

  RowOptions options{};
  for (size_t planes = 1; planes <= kMaxLadderPlanes; ++planes) {
    const float top = topLevel(planes);
    const float normal = deviation * kNormalStep[planes - 1];
    RowOption& best = options[planes - 1];
    for (const float share : kCandidates) {
      const float wanted = std::max(normal + share * (largest / top - normal), kLeastHalf);
      const float scale = widenHalf(narrowToHalf(wanted));
      const float inverse = 1 / scale;
      for (size_t col = 0; col < cols; ++col) {
        const float beyond = std::abs(weights[col]) * inverse - (top + 0.5f);
        // That is max(beyond, 0), in a form that the compiler vectorises.
        const float clipped = 0.5f * (beyond + std::abs(beyond));
        scratch[col] = clipped * (clipped + 1);
      }
      const double error = (roundingCost + kernels.dot(scratch, costs.data(), cols)) * scale * scale;
      if (best.scale == 0 || error < best.error) best = {scale, error};
    }
  }
  return options;
}

}  // namespace tritium
