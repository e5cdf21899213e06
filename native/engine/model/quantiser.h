#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace tritium {

// One row quantised to ternary planes exactly as the artifact format defines it, with a sequential sum.
// Training uses Kernels::requantise, which differs only in the order of that sum.
class QuantisedRow {
 public:
  using Scales = std::array<float, kMaxPlanes>;

  QuantisedRow(size_t planes, size_t cols) : planes_(planes), trits_(planes * cols), residual_(cols) {}

  // Absmean quantisation of masters[cols]: each plane fits the residual that the previous ones leave.
  void fit(const float* masters);

  size_t planes() const { return planes_; }
  size_t cols() const { return residual_.size(); }
  const Scales& scales() const { return scales_; }
  std::span<const int8_t> trits(size_t plane) const { return {&trits_[plane * cols()], cols()}; }

  // Dequantises one column with the given scales.
  float weight(size_t col, const Scales& scales) const {
    float total = 0;
    for (size_t plane = 0; plane < planes_; ++plane) total += scales[plane] * trits(plane)[col];
    return total;
  }

 private:
  size_t planes_;
  Scales scales_{};
  std::vector<int8_t> trits_;
  std::vector<float> residual_;
};

}  // namespace tritium
