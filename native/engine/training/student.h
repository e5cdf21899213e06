#pragma once

#include <memory>
#include <optional>
#include <span>

#include "training/optimiser.h"
#include "training/teacher.h"
#include "training/window_pass.h"

namespace tritium {

struct QuantiserSettings {
  enum class Kind { kAbsmean, kLadder };

  Kind kind;
  size_t planes;   // of absmean
  float gainRate;  // of the ladder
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

  // The most that such a student holds while it loads, trains, scores a window of seqLen, or exports.
  static size_t peakBytes(Processor& processor, const Architecture& architecture,
                          const TrainingSettings& settings);

  // Takes a step's windows in order, and a step may always begin again from its first. Only the last
  // changes the student, and its outcome is the step's.
  StepOutcome takeWindow(const Window& window, size_t index, float lr);
  void restore(uint64_t completedSteps, std::span<const StateRange> ranges);

  // Both refuse while the state is half changed.
  const Decoder& decoder() const;
  const Parameters& parameters() const;

 private:
  Student(Arena::Mode mode, Processor& processor, const Architecture& architecture,
          const TrainingSettings& settings);

  void requireWhole() const;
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
  bool whole_ = true;
};

}  // namespace tritium
