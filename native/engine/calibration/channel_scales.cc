#include "calibration/channel_scales.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibration/error_feedback.h"

namespace tritium {
namespace {

// Scales stay within this factor of their median, so that f16 still holds the block scales.
constexpr float kMaxScale = 8;
// A column of zeros counts as this fraction of the mean square.
constexpr double kMinSquare = 0.01;

// A block loses about sum(cost / s^2) * sum(square * s^2), which is least where s^4 = cost / square. Error
// feedback and the search among steps already spare the costliest columns, so the cost enters by its root.
std::vector<float> bestScales(const SymmetricMatrix& hessian, std::span<const double> squares,
                              float floorOfMedian) {
  const std::vector<float> diagonal = finiteDiagonal(hessian);
  const double floor = floorOfMedian * typicalElement(diagonal);
  const double meanSquare = std::accumulate(squares.begin(), squares.end(), 0.0) / squares.size();
  std::vector<float> scales(squares.size(), 1);
  if (!(floor > 0 && meanSquare > 0 && std::isfinite(meanSquare))) return scales;

  std::vector<double> roots;
  for (size_t col = 0; col < squares.size(); ++col) {
    const double ratio = std::sqrt(diagonal[col] + floor) / (squares[col] + kMinSquare * meanSquare);
    roots.push_back(std::sqrt(std::sqrt(ratio)));
  }
  std::vector<double> sorted = roots;
  std::ranges::sort(sorted);
  for (size_t col = 0; col < roots.size(); ++col)
    scales[col] = std::clamp<double>(roots[col] / sorted[sorted.size() / 2], 1 / kMaxScale, kMaxScale);
  return scales;
}

}  // namespace

ChannelScales::ChannelScales(Processor& processor, const ModelSource& source,
                             const Sensitivities& sensitivities, float floorOfMedian)
    : processor_(processor), source_(source), architecture_(source.loaded()), sensitivities_(sensitivities) {
  for (const SymmetricMatrix& hessian : sensitivities.hessians()) byHessian_.emplace_back(hessian.size(), 1);
  // The first and last matrices that share each input.
  constexpr Projection kSharing[][2] = {{kQuery, kValue}, {kGate, kUp}, {kDown, kDown}};
  for (size_t layer = 0; layer < architecture_.layers; ++layer) {
    for (const auto& [first, last] : kSharing) {
      const size_t start = Architecture::matrixIndex(layer, first);
      const size_t hessian = sensitivities.hessianIndex(start);
      std::vector<double> squares(byHessian_[hessian].size());
      for (size_t matrix = start; matrix <= start + (last - first); ++matrix) addSquares(squares, matrix);
      byHessian_[hessian] = bestScales(sensitivities.hessians()[hessian], squares, floorOfMedian);
    }
  }
}

// Adds each column's squared weights, weighted by row. Panels are summed in order, whatever the threads.
void ChannelScales::addSquares(std::span<double> squares, size_t matrix) const {
  const std::span<const double> rowWeights = sensitivities_.rowWeights(matrix);
  const size_t cols = squares.size();
  std::vector<double> byPanel(ceilDiv(rowWeights.size(), kPanel) * cols);
  source_.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    double* sums = &byPanel[first / kPanel * cols];
    for (size_t row = first; row < first + count; ++row, rows += cols) {
      for (size_t col = 0; col < cols; ++col) sums[col] += rowWeights[row] * rows[col] * rows[col];
    }
    return true;
  });
  for (size_t first = 0; first < byPanel.size(); first += cols) {
    for (size_t col = 0; col < cols; ++col) squares[col] += byPanel[first + col];
  }
}

float ChannelScales::ofRow(size_t matrix, size_t row) const {
  return architecture_.projectionAt(matrix) == kUp ? ofColumns(matrix + (kDown - kUp))[row] : 1;
}

void ChannelScales::readMatrix(size_t matrix, const ModelSource::RowConsumer& consume) const {
  const std::span<const float> scales = ofColumns(matrix);
  source_.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    std::vector<float> scaled(count * scales.size());
    for (size_t start = 0; start < scaled.size(); start += scales.size()) {
      for (size_t col = 0; col < scales.size(); ++col) scaled[start + col] = rows[start + col] * scales[col];
    }
    return consume(first, count, scaled.data());
  });
}

void ChannelScales::writeNorm(size_t norm, const FilePosition& target) const {
  std::vector<float> weights(architecture_.hidden);
  const size_t layer = norm / 2;
  if (layer == architecture_.layers) {
    source_.readVector("model.norm.weight", weights);
  } else {
    const bool isFirst = norm % 2 == 0;
    source_.readVector(
        layerTensorName(layer, isFirst ? "input_layernorm.weight" : "post_attention_layernorm.weight"),
        weights);
    const std::span<const float> scales =
        ofColumns(Architecture::matrixIndex(layer, isFirst ? kQuery : kGate));
    for (size_t col = 0; col < weights.size(); ++col) weights[col] /= scales[col];
  }
  File(target, File::Access::kWrite, "a rescaled norm")
      .write(0, weights.data(), weights.size() * sizeof(float));
}

}  // namespace tritium
