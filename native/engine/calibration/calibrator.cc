#include "calibration/calibrator.h"

#include <algorithm>
#include <stdexcept>

#include "support/failure.h"

namespace tritium {
namespace {

constexpr Damping kDamping{.ofElement = 0.1f, .ofMedian = 0.01f};

void requireOrder(bool inOrder) {
  if (!inOrder) throw std::logic_error("a calibration's calls are out of order");
}

}  // namespace

Calibrator::Calibrator(Processor& processor, const ModelSource& source, size_t length)
    : processor_(processor),
      source_(source),
      architecture_(source.loaded()),
      observer_(processor, source, {length, Compute::kExact, Sensitivities::Sides::kInputs}) {}

void Calibrator::assessNext() {
  const size_t index = options_.size();
  requireOrder(index < architecture_.matrixCount());
  const Sensitivities& sensitivities = observer_.finish();
  const MatrixShape shape = architecture_.matrixShape(index);
  const size_t hessian = sensitivities.hessianIndex(index);
  if (hessian == feedbacks_.size()) {
    feedbacks_.emplace_back(processor_, sensitivities.hessians()[hessian],
                            arena_.matrix(shape.cols, shape.cols), ErrorFeedback::Settings{kDamping});
  }

  MatrixOptions matrix{shape.cols, architecture_.projectionAt(index) == kProjections,
                       std::vector<RowOptions>(shape.rows)};
  source_.readMatrix(index, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    std::vector<float> scratch(shape.cols);
    for (size_t row = first; row < first + count; ++row, rows += shape.cols) {
      matrix.rows[row] =
          findRowOptions(processor_.kernels, rows, feedbacks_[hessian].costs(), scratch.data());
      for (RowOption& option : matrix.rows[row]) {
        option.error *= sensitivities.rowWeights(index)[row];
        if (!std::isfinite(option.error)) return false;
      }
    }
    return true;
  });
  options_.push_back(std::move(matrix));
}

void Calibrator::allocate(size_t matrixBytes) {
  requireOrder(options_.size() == architecture_.matrixCount());
  planes_ = allocatePlanes(options_, matrixBytes);
}

void Calibrator::write(size_t matrix, const FilePosition& target) {
  requireOrder(matrix < planes_.size());
  const MatrixShape shape = architecture_.matrixShape(matrix);
  const std::vector<uint8_t>& planes = planes_[matrix];
  std::vector<float> scales;
  std::vector<float> tops;
  for (size_t row = 0; row < shape.rows; ++row) {
    scales.push_back(options_[matrix].rows[row][planes[row] - 1].scale);
    tops.push_back(topLevel(planes[row]));
  }

  const File file(target, File::Access::kWrite, "the start of " + shape.name);
  file.write(0, planes.data(), shape.rows);
  file.write(shape.rows, scales.data(), shape.rows * sizeof(float));
  const size_t mastersOffset = shape.rows * (1 + sizeof(float));
  const ErrorFeedback& feedback = feedbacks_[observer_.finish().hessianIndex(matrix)];
  source_.readMatrix(matrix, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    std::vector<float> masters(rows, rows + count * shape.cols);
    feedback.round(processor_.kernels, {masters.data(), count, shape.cols, shape.cols}, &scales[first],
                   &tops[first]);
    file.write(mastersOffset + first * shape.cols * sizeof(float), masters.data(),
               masters.size() * sizeof(float));
    return true;
  });
}

}  // namespace tritium
