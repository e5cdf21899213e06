#include "training/loss.h"

#include <cmath>

#include "support/numbers.h"

namespace tritium {
namespace {

// With the maximum logit at zero both terms of the loss are positive, which avoids cancellation.
void subtractMax(const Kernels& kernels, std::span<float> logits) {
  const float maxLogit = kernels.maxValue(logits.data(), logits.size());
  for (float& logit : logits) logit -= maxLogit;
}

}  // namespace

double denseLoss(const Kernels& kernels, std::span<float> logits, const float* teacher, float gradientScale) {
  subtractMax(kernels, logits);
  const double expectedLogit = kernels.dot(teacher, logits.data(), logits.size());
  const float mass = kernels.sum(teacher, logits.size());
  const double partition = kernels.softmax(logits.data(), logits.size(), 1);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = gradientScale * (logits[i] * mass - teacher[i]);
  return mass * std::log(partition) - expectedLogit;
}

double sparseLoss(const Kernels& kernels, std::span<float> logits, std::span<const Sample> teacher,
                  float gradientScale) {
  subtractMax(kernels, logits);
  if (!allFinite(logits)) return NAN;
  double expectedLogit = 0;
  double mass = 0;
  for (const Sample& sample : teacher) {
    expectedLogit += double{sample.weight} * logits[sample.token];
    mass += sample.weight;
  }
  const double partition = kernels.softmax(logits.data(), logits.size(), 1);
  const float factor = gradientScale * static_cast<float>(mass);
  for (float& probability : logits) probability *= factor;
  for (const Sample& sample : teacher) logits[sample.token] -= gradientScale * sample.weight;
  return mass * std::log(partition) - expectedLogit;
}

}  // namespace tritium
