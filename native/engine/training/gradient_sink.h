#pragma once

#include <initializer_list>

#include "support/matrix.h"

namespace tritium {

// What a backward pass tells of the gradients that it meets. The views last only for the call.
class GradientSink {
 public:
  // A matrix, by canonical index, and the gradient[tokens x rows] of its product with the input.
  struct Output {
    size_t matrix;
    Matrix gradient;
  };

  virtual ~GradientSink() = default;

  // Matrices that share an input[tokens x cols]. The pass has done with their weights.
  virtual void takeLinears(std::initializer_list<Output> outputs, Matrix input) = 0;
  // One of Decoder::streamNorm, whose weights the pass still needs. Both views are [tokens x hidden].
  virtual void takeNorm(size_t /*norm*/, Matrix /*outputGradient*/, Matrix /*input*/) {}
};

}  // namespace tritium
