// Products of activations with weights, cut into panels and spread over the threads.
#pragma once

#include <initializer_list>

#include "kernels/processor.h"
#include "model/weights.h"
#include "support/matrix.h"

namespace tritium {

enum class Mode { kOverwrite, kAccumulate };

// out = left * right, on the calling thread.
void multiply(const Kernels& kernels, Matrix out, Matrix left, Matrix right, Mode mode = Mode::kOverwrite);
// out = left^T * right, on the calling thread.
void multiplyTransposed(const Kernels& kernels, Matrix out, Matrix left, Matrix right,
                        Mode mode = Mode::kOverwrite);

struct LinearOutput {
  const Weights& weights;
  Matrix values;  // [tokens x weights.rows]
};

// Each output = input[tokens x cols] * its weights^T.
void linearForward(Processor& processor, std::initializer_list<LinearOutput> outputs, Matrix input);

struct LinearGradient {
  const Weights& weights;
  Matrix values;  // [tokens x weights.rows]
};

// inputGradient[tokens x cols] = the sum of each output's gradient * its weights.
void linearBackward(Processor& processor, Matrix inputGradient,
                    std::initializer_list<LinearGradient> outputs);

}  // namespace tritium
