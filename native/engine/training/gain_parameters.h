#pragma once

#include "training/norm_gains.h"

namespace tritium {

// What the ladder and the block student share: scales that are their calibrated values times trained gains,
// and trained norms. The state holds any masters, then the scales' gains, then the norms' gains.
class GainParameters : public Parameters {
 public:
  // Writes exactly the weights and norms that training computes with.
  ExportStatistics exportTo(std::span<const FilePosition> targets) const final;

  void onNormGradient(size_t norm, Matrix outputGradient, Matrix input, OutputMode mode) final {
    norms_.accumulateGradient(norm, outputGradient, input, mode);
  }
  double squaredGainGradient() const final;
  bool updateNorms(const Update& update) final { return norms_.update(update.clip, gainStep(update)); }

 protected:
  GainParameters(Arena& arena, Processor& processor, const Decoder& decoder, bool withMasters, size_t gains,
                 float gainRate);

  virtual void writeMatrix(size_t matrix, const FilePosition& target) const = 0;

  // Sets every gain to 1.
  void resetGains();
  // Takes an AdamW step on `count` of the scales' gains.
  void updateGains(size_t first, size_t count, const Update& update);
  AdamState gainState(size_t index) const { return state().at(start(architecture().matrixCount()) + index); }

  // Both have one element for each of the scales' gains.
  float* startScales_;
  float* gainGradients_;

 private:
  bool recomputeNorms() final { return norms_.recompute(); }
  AdamStep gainStep(const Update& update) const;

  size_t gains_;
  float gainRate_;
  NormGains norms_;
};

}  // namespace tritium
