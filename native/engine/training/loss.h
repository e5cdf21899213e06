// Cross-entropy of one token's logits[vocab] against its teacher. Both functions return the loss and replace
// the logits with `gradientScale` times their gradient. A non-finite logit gives a non-finite loss.
#pragma once

#include <span>

#include "kernels/kernels.h"
#include "model/samples.h"

namespace tritium {

// teacher[vocab] holds probabilities.
double denseLoss(const Kernels& kernels, std::span<float> logits, const float* teacher, float gradientScale);
// teacher[entries] holds sampled tokens and their weights.
double sparseLoss(const Kernels& kernels, std::span<float> logits, std::span<const Sample> teacher,
                  float gradientScale);

}  // namespace tritium
