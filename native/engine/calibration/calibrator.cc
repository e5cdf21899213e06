#include "calibration/calibrator.h"

#include <algorithm>
#include <stdexcept>

#include "support/failure.h"

namespace tritium {
namespace {

void requireOrder(bool inOrder) {
  if (!inOrder) throw std::logic_error("a calibration's calls are out of order");
}

}  // namespace

// Activations are recomputed for windows longer than `hidden`, where they would outweigh the weights.
Calibrator::Observer::Observer(Processor& processor, const ModelSource& source, GradientSink& sink,
                               size_t length)
    : model(processor, source, 0),
      pass(arena, processor, model.decoder(), sink, length, length > source.stored.hidden) {
  pass.prepare();
}

Calibrator::Calibrator(Processor& processor, const ModelSource& source, size_t length)
    : processor_(processor),
      source_(source),
      architecture_(source.loaded()),
      length_(length),
      sensitivities_(arena_, processor, architecture_, length) {
  observer_.emplace(processor, source, sensitivities_, length);
}

void Calibrator::observe(std::span<const uint32_t> tokens, std::span<const double> draws) {
  requireOrder(observer_.has_value());
  if (tokens.size() != length_ || draws.size() != length_) {
    throw Failure::input("a calibration window has the wrong size; give " + std::to_string(length_) +
                         " tokens and a draw for each");
  }
  observer_->model.decoder().checkTokens(tokens);
  const WindowPass& pass = observer_->pass;
  const Matrix logits = pass.forward(tokens);
  sensitivities_.onLogits(logits, draws, pass.headInput());
  pass.backward();
  sensitivities_.onEmbeddingGradient(pass.embeddingGradient());
}

void Calibrator::assessNext() {
  const size_t index = options_.size();
  requireOrder(index < architecture_.matrixCount());
  if (observer_) {
    observer_.reset();
    sensitivities_.finish();
  }
  const size_t hessian = sensitivities_.hessianIndex(index);
  if (hessian == feedbacks_.size()) {
    feedbacks_.emplace_back(processor_, sensitivities_.hessians()[hessian]);
  }

  const MatrixShape shape = architecture_.matrixShape(index);
  MatrixOptions matrix{shape.cols, architecture_.projectionAt(index) == kProjections,
                       std::vector<RowOptions>(shape.rows)};
  source_.readMatrix(index, processor_.pool, [&](size_t first, size_t count, const float* rows) {
    std::vector<float> scratch(shape.cols);
    for (size_t row = first; row < first + count; ++row, rows += shape.cols) {
      matrix.rows[row] =
          findRowOptions(processor_.kernels, rows, feedbacks_[hessian].costs(), scratch.data());
      for (RowOption& option : matrix.rows[row]) {
        option.error *= sensitivities_.rowWeights(index)[row];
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

void Calibrator::write(size_t matrix, const FilePosition& target) const {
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
  const ErrorFeedback& feedback = feedbacks_[sensitivities_.hessianIndex(matrix)];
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
