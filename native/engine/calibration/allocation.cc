#include "calibration/allocation.h"

#include <queue>
#include <string>
#include <tuple>

#include "support/failure.h"

namespace tritium {
namespace {

// Per-row overhead: the plane count as u8 and the scale as f16.
constexpr size_t kRowBytes = 3;
// A single plane also shrinks the row's magnitude, which hurts more than its squared error suggests.
constexpr double kOnePlanePenalty = 2;
// Up to this many bits per weight, layer matrices get at most three planes. A fourth would gain nothing, and
// would widen their stock GGUF type from 5 bits to 8.
constexpr size_t kMaxBitsForThreePlanes = 4;

}  // namespace

std::vector<std::vector<uint8_t>> allocatePlanes(const std::vector<MatrixOptions>& matrices, size_t bytes) {
  std::vector<std::vector<uint8_t>> planes;
  size_t used = 0;
  size_t weights = 0;
  for (const MatrixOptions& matrix : matrices) {
    planes.emplace_back(matrix.rows.size(), 1);
    used += matrix.rows.size() * (kRowBytes + ladderTritBytes(1, matrix.cols));
    weights += matrix.rows.size() * matrix.cols;
  }
  if (used > bytes) {
    throw Failure::input("one plane in every row takes " + std::to_string(used) + " bytes, but only " +
                         std::to_string(bytes) + " are allowed; allow more bits a weight");
  }
  const size_t layerPlanes = 8 * bytes <= kMaxBitsForThreePlanes * weights ? 3 : kMaxLadderPlanes;

  // Candidates for one more plane: (gain per byte, matrix, row). The last two break ties.
  std::priority_queue<std::tuple<double, size_t, size_t>> candidates;
  const auto pushCandidate = [&](size_t index, size_t row) {
    const MatrixOptions& matrix = matrices[index];
    const size_t current = planes[index][row];
    if (current == (matrix.isVocabulary ? kMaxLadderPlanes : layerPlanes)) return;
    const RowOptions& options = matrix.rows[row];
    const double gain =
        options[current - 1].error * (current == 1 ? kOnePlanePenalty : 1) - options[current].error;
    candidates.emplace(gain / static_cast<double>(matrix.cols), index, row);
  };
  for (size_t index = 0; index < matrices.size(); ++index) {
    for (size_t row = 0; row < planes[index].size(); ++row) pushCandidate(index, row);
  }

  while (!candidates.empty()) {
    const auto [gain, index, row] = candidates.top();
    candidates.pop();
    uint8_t& current = planes[index][row];
    const size_t cols = matrices[index].cols;
    const size_t extraBytes = ladderTritBytes(current + 1, cols) - ladderTritBytes(current, cols);
    if (used + extraBytes > bytes) continue;
    used += extraBytes;
    ++current;
    pushCandidate(index, row);
  }
  return planes;
}

}  // namespace tritium
