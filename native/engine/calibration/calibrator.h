#pragma once

#include <memory>
#include <optional>

#include "calibration/allocation.h"
#include "calibration/feedback.h"
#include "calibration/sensitivities.h"
#include "model/fixed_model.h"
#include "training/window_pass.h"

namespace tritium {

// Finds a ladder student's start. Its calls come in the order below, and each is short.
class Calibrator {
 public:
  Calibrator(Processor& processor, const ModelSource& source, size_t length);

  // tokens[length] and draws[length]
  void observe(std::span<const uint32_t> tokens, std::span<const double> draws);
  // Each matrix in turn.
  void assessNext();
  void allocate(size_t matrixBytes);
  // As `ladder-start`.
  void write(size_t matrix, const FilePosition& target) const;

 private:
  // What only the windows need.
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
  std::vector<Feedback> feedbacks_;
  std::vector<MatrixOptions> options_;
  std::vector<std::vector<uint8_t>> planes_;
};

}  // namespace tritium
