#include "calibration/allocation.h"

#include <queue>
#include <string>
#include <tuple>

#include "support/failure.h"

namespace tritium {
namespace {

// A row's planes as u8 and its scale as f16.
constexpr size_t kRowBytes = 3;
// One plane shrinks a row as well as blurring it, which hurts more than the squared error says.
constexpr double kOnePlanePenalty = 2;
// Up to here a fourth plane in the layers gains nothing, and would widen their stock type from 5 bits to 8.
constexpr size_t kMostBitsWithThreePlanes = 4;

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
  const size_t layerPlanes = 8 * bytes <= kMostBitsWithThreePlanes * weights ? 3 : kMaxLadderPlanes;

  // The gain a byte, the matrix and the row. The last two settle ties.
  std::priority_queue<std::tuple<double, size_t, size_t>> offers;
  const auto offerNext = [&](size_t index, size_t row) {
    const MatrixOptions& matrix = matrices[index];
    const size_t held = planes[index][row];
    if (held == (matrix.isVocabulary ? kMaxLadderPlanes : layerPlanes)) return;
    const RowOptions& options = matrix.rows[row];
    const double gain = options[held - 1].error * (held == 1 ? kOnePlanePenalty : 1) - options[held].error;
    offers.emplace(gain / static_cast<double>(matrix.cols), index, row);
  };
  for (size_t index = 0; index < matrices.size(); ++index) {
    for (size_t row = 0; row < planes[index].size(); ++row) offerNext(index, row);
  }

  while (!offers.empty()) {
    const auto [gain, index, row] = offers.top();
    offers.pop();
    uint8_t& held = planes[index][row];
    const size_t cols = matrices[index].cols;
    const size_t price = ladderTritBytes(held + 1, cols) - ladderTritBytes(held, cols);
    if (used + price > bytes) continue;
    used += price;
    ++held;
    offerNext(index, row);
  }
  return planes;
}

}  // namespace tritium
