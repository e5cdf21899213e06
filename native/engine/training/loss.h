#pragma once

#include "kernels/processor.h"
#include "support/matrix.h"

namespace tritium {

// The mean cross-entropy of logits[tokens x vocab] against teacher[tokens x vocab] probabilities.
// It replaces the logits with their gradient. A logit that is not finite makes the loss not finite.
double crossEntropy(Processor& processor, Matrix logits, const float* teacher);

}  // namespace tritium
