// The cross-entropy of one token's logits against its teacher. Each replaces the logits with `share` times
// their gradient. A logit that is not finite makes the loss not finite.
#pragma once

#include <span>

#include "kernels/kernels.h"
#include "model/samples.h"

namespace tritium {

// teacher[vocab] probabilities
double denseLoss(const Kernels& kernels, std::span<float> logits, const float* teacher, float share);
double sparseLoss(const Kernels& kernels, std::span<float> logits, std::span<const Sample> teacher,
                  float share);

}  // namespace tritium
