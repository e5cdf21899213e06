#pragma once

#include <optional>
#include <span>

#include "model/inference.h"
#include "model/samples.h"
#include "model/stored_weights.h"

namespace tritium {

struct TeacherSettings {
  enum class Kind { kDense, kSparse, kLive };

  Kind kind;
  size_t entries;                    // per token, for kSparse
  std::optional<ModelSource> model;  // for kLive
};

// One window of a step. `cached` is [tokens x vocab] probabilities, [tokens x entries] Samples, or empty for
// a live teacher.
struct Window {
  uint64_t step;
  std::span<const uint32_t> tokens;
  std::span<const float> cached;
};

// The distillation target: a cached window, or a live model that runs on the same tokens.
class Teacher {
 public:
  Teacher(Arena& arena, Processor& processor, const TeacherSettings& settings, size_t tokens, size_t vocab);

  // Reads a live teacher's weights.
  void load();
  // Throws if the cached bytes have the wrong size or hold invalid samples.
  void check(const Window& window) const;
  // Returns the mean cross-entropy of logits[tokens x vocab], and replaces them with the gradient of the mean
  // over `windows` such windows.
  double lossAndGradient(Matrix logits, const Window& window, size_t windows);

 private:
  std::span<const Sample> tokenSamples(const Window& window, size_t token) const;

  Processor& processor_;
  TeacherSettings settings_;
  size_t vocab_;
  std::optional<Decoder> live_;
  std::optional<StoredWeights> liveWeights_;
  std::optional<Inference> inference_;
};

}  // namespace tritium
