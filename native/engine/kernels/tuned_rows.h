// Sums and non-linear functions over one row of activations.
#pragma once

#include "kernels/exponential.h"
#include "kernels/simd.h"

namespace tritium {
namespace {

inline Floats exponentiate(Floats x) {
  using namespace exponential;
  // Lanes out of range are replaced below. Zeroing them first avoids slow subnormal arithmetic.
  const Floats bounded = x < kLowest ? Floats{} : x;
  const Floats rounded = fused(bounded, splat(kLog2E), splat(kRounder));
  const Floats n = rounded - kRounder;
  const Floats r = fused(n, splat(-kLn2Low), fused(n, splat(-kLn2High), bounded));
  Floats series = splat(kSeries[0]);
#pragma GCC unroll 8
  for (size_t term = 1; term < sizeof kSeries / sizeof(float); ++term) {
    series = fused(series, r, splat(kSeries[term]));
  }
  const Floats result = series * Floats(Words(rounded) << 23);
  return x < kLowest ? Floats{} : (x > kHighest ? splat(__builtin_inff()) : result);
}

inline Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponentiate(-x)); }

inline float sum(const float* values, size_t count) {
  Subtotals sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    sums.parts[part] += access.load(values + index);
  });
  return sums.total();
}

inline float dot(const float* left, const float* right, size_t count) {
  Subtotals sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    sums.parts[part] += access.load(left + index) * access.load(right + index);
  });
  return sums.total();
}

inline float largest(const float* values, size_t count) {
  constexpr float kNothing = -__builtin_inff();
  Floats best = splat(kNothing);
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const Floats next = access.padded(access.load(values + index), kNothing);
    best = next > best ? next : best;
  });
  float result = kNothing;
  for (size_t lane = 0; lane < kWidth; ++lane) result = best[lane] > result ? best[lane] : result;
  return result;
}

inline float softmax(float* values, size_t count, float scale) {
  const float peak = largest(values, count);
  Subtotals sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    const Floats weight = access.padded(exponentiate((access.load(values + index) - peak) * scale), 0);
    access.store(values + index, weight);
    sums.parts[part] += weight;
  });
  const float total = sums.total();
  forEachVector(count, [&](size_t index, size_t, auto access) {
    access.store(values + index, access.load(values + index) / total);
  });
  return total;
}

inline void swiglu(float* gated, const float* gate, const float* up, size_t count) {
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const Floats z = access.load(gate + index);
    access.store(gated + index, (z * sigmoid(z)) * access.load(up + index));
  });
}

inline void swigluBackward(float* gate, float* up, const float* gatedGradient, size_t count) {
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const Floats z = access.load(gate + index);
    const Floats s = sigmoid(z);
    const Floats gradient = access.load(gatedGradient + index);
    access.store(gate + index, (gradient * access.load(up + index)) * (s + (z * s) * (1.0f - s)));
    access.store(up + index, gradient * (z * s));
  });
}

}  // namespace
}  // namespace tritium
