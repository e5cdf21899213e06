#pragma once

#include <span>

#include "model/decoder.h"
#include "model/linear.h"
#include "training/adam.h"
#include "training/state.h"

namespace tritium {

// What rounding the scales to f16 cost.
struct ExportStatistics {
  double scaleMaxAbsError = 0;
  double reconstructionMaxAbsDelta = 0;
  double reconstructionSquaredErrorSum = 0;
  size_t reconstructionElementCount = 0;
};

// One step's update. Every gradient is first multiplied by `clip`.
struct Update {
  AdamSettings adam;
  uint64_t step;
  float lr;
  float clip = 1;
};

// What trains, and how a decoder's weights follow from it. Each quantiser has its own kind. The state
// begins with the masters of all matrices in canonical order, and any gains follow.
class Parameters {
 public:
  virtual ~Parameters() = default;

  // The decoder has read its vectors already.
  virtual void load(const ModelSource& source) = 0;
  void restore(std::span<const StateRange> ranges);
  // Each matrix in canonical order, and then any trained norms.
  virtual ExportStatistics exportTo(std::span<const FilePosition> targets) const = 0;

  // Turns the step's gradient of some rows of weights into that of their masters and gains, in place.
  virtual void chainRows(size_t /*matrix*/, size_t /*firstRow*/, Matrix /*gradient*/) {}
  // Spends the masters' gradient. False when the weights are no longer finite.
  virtual bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) = 0;

  // Only a quantiser with gains needs the rest.
  virtual void takeNorm(size_t /*norm*/, Matrix /*outputGradient*/, Matrix /*input*/, Mode /*mode*/) {}
  virtual double squaredGainGradient() const { return 0; }
  virtual bool updateNorms(const Update& /*update*/) { return true; }

  const State& state() const { return state_; }
  const Architecture& architecture() const { return architecture_; }
  // Where a matrix's masters begin, or for the number of matrices where they all end.
  size_t start(size_t matrix) const { return starts_[matrix]; }

 protected:
  Parameters(Arena& arena, Processor& processor, const Architecture& architecture, size_t gains);

  // Fits rows of weights to their masters. False when they are not finite.
  virtual bool refitRows(size_t matrix, size_t first, size_t count) = 0;
  virtual bool refitNorms() { return true; }

  Processor& processor_;

 private:
  const Architecture& architecture_;
  std::vector<size_t> starts_;
  State state_;
};

// Clips gradient[count] in place, and takes AdamW's step along it.
inline void descend(const Kernels& kernels, const AdamState& state, std::span<float> gradient, float clip,
                    const AdamStep& step) {
  if (clip != 1) {
    for (float& value : gradient) value *= clip;
  }
  kernels.adamw(state, gradient.data(), gradient.size(), step);
}

}  // namespace tritium
