#pragma once

#include <memory>
#include <optional>
#include <span>

#include "training/optimiser.h"
#include "training/teacher.h"
#include "training/window_pass.h"

namespace tritium {

struct QuantiserSettings {
  enum class Kind { kAbsmean, kLadder, kBlocks };

  Kind kind;
  size_t planes = 0;        // for kAbsmean
  float gainRate = 0;       // for kLadder and kBlocks
  bool trainsCodes = true;  // for kBlocks
};

struct TrainingSettings {
  QuantiserSettings quantiser;
  TeacherSettings teacher;
  size_t windowsPerStep;
  std::optional<float> clipNorm;
  size_t seqLen;
  AdamSettings adam;
  Compute compute;
  bool recomputeActivations;
};

struct StepOutcome {
  double loss;
  std::optional<double> gradientNorm;
};

// A model in training, with all the memory that a step needs.
class Student {
 public:
  Student(Processor& processor, const ModelSource& source, const TrainingSettings& settings);

  // Returns the peak memory of such a student while it loads, trains, scores a window of seqLen, or exports.
  static size_t peakBytes(Processor& processor, const ModelSource& source, const TrainingSettings& settings);

  // Runs window `index` of a step forward and backward. Windows come in order, but a step may always restart
  // at 0. Only the last window updates the student, and it returns the whole step's outcome.
  StepOutcome trainWindow(const Window& window, size_t index, float lr);
  void restore(uint64_t completedSteps, std::span<const StateRange> ranges);

  // Both throw after a failed update or restore, until a checkpoint is restored.
  const Decoder& decoder() const;
  const Parameters& parameters() const;

 private:
  Student(Arena::Mode mode, Processor& processor, const ModelSource& source,
          const TrainingSettings& settings);

  void requireConsistent() const;
  void checkWindow(const Window& window, size_t index) const;
  StepOutcome finishStep(uint64_t number);

  TrainingSettings settings_;
  Arena arena_;
  Decoder decoder_;
  std::unique_ptr<Parameters> parameters_;
  Teacher teacher_;
  Optimiser optimiser_;
  WindowPass pass_;
  uint64_t completedSteps_ = 0;
  std::vector<double> losses_;  // of the next step's windows so far
  bool consistent_ = true;
};

}  // namespace tritium
