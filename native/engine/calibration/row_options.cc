#include "calibration/row_options.h"

#include <algorithm>
#include <cmath>

namespace tritium {
namespace {

// The best step for normally distributed weights, in standard deviations, indexed by planes - 1.
constexpr float kNormalStep[kMaxLadderPlanes] = {1.22f, 0.53f, 0.215f, 0.083f};
// Candidate scales, as fractions of the way from that step to the step that clips nothing.
constexpr float kCandidates[] = {0, 0.12f, 0.3f, 0.6f, 1};
constexpr float kMinHalf = 0x1p-24f;

}  // namespace

RowOptions findRowOptions(const Kernels& kernels, const float* weights, std::span<const float> costs,
                          float* scratch) {
  const size_t cols = costs.size();
  for (size_t col = 0; col < cols; ++col) scratch[col] = std::abs(weights[col]);
  const float absMax = kernels.maxValue(scratch, cols);
  if (absMax == 0) return {};
  const float rms = std::sqrt(kernels.dot(weights, weights, cols) / static_cast<float>(cols));
  // An unclipped weight's error is modelled as uniform over one step, since error feedback makes the exact
  // error unpredictable.
  const double roundingCost = kernels.sum(costs.data(), cols) / 12.0;

  RowOptions options{};
  for (size_t planes = 1; planes <= kMaxLadderPlanes; ++planes) {
    const float top = topLevel(planes);
    const float normal = rms * kNormalStep[planes - 1];
    RowOption& best = options[planes - 1];
    for (const float fraction : kCandidates) {
      const float candidate = std::max(normal + fraction * (absMax / top - normal), kMinHalf);
      const float scale = halfToFloat(floatToHalf(candidate));
      const float inverse = 1 / scale;
      for (size_t col = 0; col < cols; ++col) {
        const float excess = std::abs(weights[col]) * inverse - (top + 0.5f);
        // max(excess, 0), in a form that the compiler vectorises.
        const float clipped = 0.5f * (excess + std::abs(excess));
        scratch[col] = clipped * (clipped + 1);
      }
      const double error = (roundingCost + kernels.dot(scratch, costs.data(), cols)) * scale * scale;
      if (best.scale == 0 || error < best.error) best = {scale, error};
    }
  }
  return options;
}

}  // namespace tritium
