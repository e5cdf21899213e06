#pragma once

#include <span>

#include "training/backward.h"
#include "training/optimiser.h"
#include "training/parameters.h"
#include "training/tape.h"

namespace tritium {

struct TrainingSettings {
  size_t planes;
  size_t seqLen;
  AdamSettings adam;
  bool recomputeActivations;
};

// A model in training, with all the memory that a step needs.
class Student {
 public:
  Student(Processor& processor, const ModelSource& source, const TrainingSettings& settings);

  // The most that such a student holds while it loads, trains, scores a window of seqLen, or exports.
  static size_t peakBytes(Processor& processor, const Architecture& architecture,
                          const TrainingSettings& settings);

  // tokens[seqLen], teacher[seqLen x vocab]. Returns the loss before the update.
  double step(uint64_t number, float lr, std::span<const uint32_t> tokens, std::span<const float> teacher);
  void restore(uint64_t completedSteps, std::span<const StateRange> ranges);

  // Both refuse while the state is half changed.
  const Decoder& decoder() const;
  const Parameters& parameters() const;

 private:
  Student(Arena::Mode mode, Processor& processor, const Architecture& architecture,
          const TrainingSettings& settings);

  void requireWhole() const;
  void checkStep(uint64_t number, std::span<const uint32_t> tokens, std::span<const float> teacher) const;
  void runLayers(size_t first, size_t end) const;
  void descend(std::span<const uint32_t> tokens);

  Processor& processor_;
  Arena arena_;
  Decoder decoder_;
  Parameters parameters_;
  Tape tape_;
  Matrix headInput_;
  Matrix logits_;  // then their gradient
  ForwardPass forward_;
  Optimiser optimiser_;
  BackwardPass backward_;
  uint64_t completedSteps_ = 0;
  bool whole_ = true;
};

}  // namespace tritium
