#pragma once

#include <optional>

#include "calibration/sensitivities.h"
#include "model/stored_weights.h"
#include "training/window_pass.h"

namespace tritium {

// Measures a model's sensitivities on windows of one length.
class Observer {
 public:
  struct Memory {
    size_t sensitivities;
    size_t model;  // with its activations, until `finish`
  };

  struct Settings {
    size_t length;
    Compute compute;
    Sensitivities::Sides sides;
  };

  Observer(Processor& processor, const ModelSource& source, const Settings& settings);
  static Memory measure(Processor& processor, const ModelSource& source, const Settings& settings);

  // Runs one window forward and backward, and accumulates its sensitivities.
  // tokens[length]; draws[length] are uniform in [0, 1) and sample the labels.
  void observe(std::span<const uint32_t> tokens, std::span<const double> draws);
  // The first call frees the model, and no window may follow it.
  const Sensitivities& finish();

  size_t observedTokens() const { return windows_ * length_; }

 private:
  struct Runner {
    Runner(Arena::Mode mode, Processor& processor, const ModelSource& source, GradientSink& sink,
           size_t length, Compute compute);

    Arena arena;
    Decoder decoder;
    StoredWeights weights;
    WindowPass pass;
  };

  Observer(Arena::Mode mode, Processor& processor, const ModelSource& source, const Settings& settings);

  Architecture architecture_;
  size_t length_;
  size_t windows_ = 0;
  Arena arena_;
  Sensitivities sensitivities_;
  std::optional<Runner> runner_;
};

}  // namespace tritium
