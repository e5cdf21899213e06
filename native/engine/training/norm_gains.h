#pragma once

#include "training/parameters.h"

namespace tritium {

// Trains the norms of the residual stream. Each weight is its source's times a gain that starts at 1.
class NormGains {
 public:
  static size_t count(const Architecture& architecture) {
    return architecture.streamNorms() * architecture.hidden;
  }

  // The gains are those of the state from `start` on.
  NormGains(Arena& arena, Processor& processor, const Decoder& decoder, const State& state, size_t start);

  // Takes the decoder's weights as the source's.
  void load();
  void take(size_t norm, Matrix outputGradient, Matrix input, Mode mode);
  double squaredGradient() const;
  // Both are false when a weight is not finite.
  bool update(float clip, const AdamStep& step);
  bool refit();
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
