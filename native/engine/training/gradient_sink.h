#pragma once

#include <initializer_list>

#include "support/matrix.h"

namespace tritium {

// Receives gradients during a backward pass. The views are valid only during the call.
class GradientSink {
 public:
  // A matrix's canonical index, and the gradient[tokens x rows] of its output.
  struct Output {
    size_t matrix;
    Matrix gradient;
  };

  virtual ~GradientSink() = default;

  // Called for matrices that share one input[tokens x cols]. The pass has finished with their weights.
  virtual void onLinearGradients(std::initializer_list<Output> outputs, Matrix input) = 0;
  // Called for each Decoder::residualNorm, whose weights the pass still needs. Both views are
  // [tokens x hidden].
  virtual void onNormGradient(size_t /*norm*/, Matrix /*outputGradient*/, Matrix /*input*/) {}
};

}  // namespace tritium
