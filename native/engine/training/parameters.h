#pragma once

#include <span>

#include "model/decoder.h"
#include "model/linear.h"
#include "training/adam.h"
#include "training/state.h"

namespace tritium {

// The error caused by rounding the scales to f16.
struct ExportStatistics {
  double scaleMaxAbsError = 0;
  double reconstructionMaxAbsDelta = 0;
  double reconstructionSquaredErrorSum = 0;
  size_t reconstructionElementCount = 0;
};

// Larger than any machine's memory, and small enough that no size in bytes overflows.
constexpr size_t kMaxStateElements = size_t{1} << 56;

// One step's update. Every gradient is first multiplied by `clip`.
struct Update {
  AdamSettings adam;
  uint64_t step;
  float lr;
  float clip = 1;
};

// The trainable parameters, and how the decoder's weights derive from them. Each quantiser has a subclass.
// The state holds the masters of all matrices in canonical order, if there are any, followed by any gains.
class Parameters {
 public:
  virtual ~Parameters() = default;

  // Reads the matrices. The decoder must have read its vectors already.
  virtual void load(const ModelSource& source) = 0;
  void restore(std::span<const StateRange> ranges);
  // Writes each matrix in canonical order, then any trained norms.
  virtual ExportStatistics exportTo(std::span<const FilePosition> targets) const = 0;

  // Backward through the quantiser: turns the weights' gradient[rows x cols] into the masters' in place, and
  // records the gains' gradient. With masters it is called once a step. Without them it is called for each
  // window, and `mode` says whether to add to the gains' gradient.
  virtual void quantiserBackward(size_t /*matrix*/, size_t /*firstRow*/, Matrix /*gradient*/,
                                 OutputMode /*mode*/) {}
  // Applies AdamW to some rows and requantises them. Overwrites gradient[rows x cols], of which only
  // the shape counts without masters. Returns false if the weights are no longer finite.
  virtual bool updateRows(size_t matrix, size_t firstRow, Matrix gradient, const Update& update) = 0;

  // Only quantisers with gains override these three.
  virtual void onNormGradient(size_t /*norm*/, Matrix /*outputGradient*/, Matrix /*input*/,
                              OutputMode /*mode*/) {}
  virtual double squaredGainGradient() const { return 0; }
  virtual bool updateNorms(const Update& /*update*/) { return true; }

  const State& state() const { return state_; }
  const Architecture& architecture() const { return architecture_; }
  // Returns the offset of a matrix's masters in the state. start(matrixCount()) is where they all end.
  size_t start(size_t matrix) const { return starts_[matrix]; }
  bool hasMasters() const { return starts_.back() > 0; }

 protected:
  Parameters(Arena& arena, Processor& processor, const Architecture& architecture, bool withMasters,
             size_t gains);

  // Recomputes rows of weights from their masters. Returns false if they are not finite.
  virtual bool requantiseRows(size_t matrix, size_t first, size_t count) = 0;
  virtual bool recomputeNorms() { return true; }

  Processor& processor_;

 private:
  const Architecture& architecture_;
  std::vector<size_t> starts_;
  State state_;
};

// Multiplies gradient[count] by `clip` in place, and takes an AdamW step.
inline void clipAndStep(const Kernels& kernels, const AdamState& state, std::span<float> gradient, float clip,
                        const AdamStep& step) {
  if (clip != 1) {
    for (float& value : gradient) value *= clip;
  }
  kernels.adamw(state, gradient.data(), gradient.size(), step);
}

}  // namespace tritium
