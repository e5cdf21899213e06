#pragma once

#include <optional>
#include <span>

#include "model/inference.h"
#include "model/samples.h"

namespace tritium {

struct TeacherSettings {
  enum class Kind { kDense, kSparse, kLive };

  Kind kind;
  size_t entries;                    // of a sparse row
  std::optional<ModelSource> model;  // of a live teacher
};

// One of a step's windows. A live teacher needs no cached bytes.
struct Window {
  uint64_t step;
  std::span<const uint32_t> tokens;
  std::span<const float> cached;
};

// What a student's logits are held to: a cache's window, or a model that runs on the same tokens.
class Teacher {
 public:
  Teacher(Arena& arena, Processor& processor, const TeacherSettings& settings, size_t tokens, size_t vocab);

  // Reads a live teacher's weights.
  void load();
  // Refuses cached bytes of the wrong size, and samples that no teacher can have written.
  void check(const Window& window) const;
  // The mean cross-entropy of logits[tokens x vocab]. It replaces them with the gradient of a mean
  // over `windows` such windows.
  double compare(Matrix logits, const Window& window, size_t windows);

 private:
  std::span<const Sample> samplesOf(const Window& window, size_t token) const;

  Processor& processor_;
  TeacherSettings settings_;
  size_t vocab_;
  std::optional<Decoder> live_;
  std::vector<DenseWeights*> liveMatrices_;
  std::optional<Inference> inference_;
};

}  // namespace tritium
