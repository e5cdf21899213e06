#pragma once

#include "training/parameters.h"

namespace tritium {

// Trains the residual stream's norms. Each weight is the source model's times a gain that starts at 1.
class NormGains {
 public:
  static size_t count(const Architecture& architecture) {
    return architecture.residualNormCount() * architecture.hidden;
  }

  // The gains are the state's elements from `start` on.
  NormGains(Arena& arena, Processor& processor, const Decoder& decoder, const State& state, size_t start);

  // Copies the decoder's current norm weights as the source weights.
  void load();
  // Computes one norm's weight gradient[hidden] from outputGradient and input, both [tokens x hidden].
  void accumulateGradient(size_t norm, Matrix outputGradient, Matrix input, OutputMode mode);
  double squaredGradient() const;
  // Takes an AdamW step on the gains, then calls `recompute`.
  bool update(float clip, const AdamStep& step);
  // Sets weights = source * gain. Returns false if a weight is not finite.
  bool recompute();
  void exportTo(std::span<const FilePosition> targets) const;

 private:
  Processor& processor_;
  const Decoder& decoder_;
  const State& state_;
  size_t start_;
  size_t count_;
  float* sources_;
  float* weightGradients_;
};

}  // namespace tritium
