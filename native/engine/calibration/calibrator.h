#pragma once

#include <memory>
#include <optional>

#include "calibration/allocation.h"
#include "calibration/error_feedback.h"
#include "calibration/sensitivities.h"
#include "model/fixed_model.h"
#include "training/window_pass.h"

namespace tritium {

// Computes a ladder student's initial planes, scales and masters. Call the methods in the order below; each
// call is short.
class Calibrator {
 public:
  Calibrator(Processor& processor, const ModelSource& source, size_t length);

  // Runs one window forward and backward, and accumulates its sensitivities.
  // tokens[length]; draws[length] are uniform in [0, 1) and sample the labels.
  void observe(std::span<const uint32_t> tokens, std::span<const double> draws);
  // Finds the best scales and their errors for every row of the next matrix. Call it once per matrix.
  void assessNext();
  // Chooses each row's number of planes, so that all matrices fit in `matrixBytes`.
  void allocate(size_t matrixBytes);
  // Rounds one matrix with error feedback and writes it as `ladder-start`.
  void write(size_t matrix, const FilePosition& target) const;

 private:
  // The model and activations that `observe` needs. They are freed after the last window.
  struct Observer {
    Observer(Processor& processor, const ModelSource& source, GradientSink& sink, size_t length);

    FixedModel model;
    Arena arena;
    WindowPass pass;
  };

  Processor& processor_;
  ModelSource source_;
  Architecture architecture_;
  size_t length_;
  Arena arena_;
  Sensitivities sensitivities_;
  std::optional<Observer> observer_;
  std::vector<ErrorFeedback> feedbacks_;
  std::vector<MatrixOptions> options_;
  std::vector<std::vector<uint8_t>> planes_;
};

}  // namespace tritium
