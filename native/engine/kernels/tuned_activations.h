// Vectorised reductions and activation functions. Every array is one row of `count` floats.
#pragma once

#include "kernels/exponential.h"
#include "kernels/simd.h"

namespace tritium {
namespace {

// exp(x) in each lane; exponential.h gives the method.
inline FloatVec expApprox(FloatVec x) {
  using namespace exponential;
  // Lanes out of range are replaced below. Zeroing them first avoids slow subnormal arithmetic.
  const FloatVec bounded = x < kMinInput ? FloatVec{} : x;
  const FloatVec rounded = fmadd(bounded, splat(kLog2E), splat(kRounder));
  const FloatVec n = rounded - kRounder;
  const FloatVec r = fmadd(n, splat(-kLn2Low), fmadd(n, splat(-kLn2High), bounded));
  FloatVec series = splat(kSeries[0]);
#pragma GCC unroll 8
  for (size_t term = 1; term < sizeof kSeries / sizeof(float); ++term) {
    series = fmadd(series, r, splat(kSeries[term]));
  }
  const FloatVec result = series * FloatVec(UintVec(rounded) << 23);
  return x < kMinInput ? FloatVec{} : (x > kMaxInput ? splat(__builtin_inff()) : result);
}

inline FloatVec sigmoid(FloatVec x) { return 1.0f / (1.0f + expApprox(-x)); }

inline float sum(const float* values, size_t count) {
  PartialSums sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    sums.parts[part] += access.load(values + index);
  });
  return sums.total();
}

inline float dot(const float* left, const float* right, size_t count) {
  PartialSums sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    sums.parts[part] += access.load(left + index) * access.load(right + index);
  });
  return sums.total();
}

inline float maxValue(const float* values, size_t count) {
  constexpr float kMinusInfinity = -__builtin_inff();
  FloatVec best = splat(kMinusInfinity);
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const FloatVec next = access.padded(access.load(values + index), kMinusInfinity);
    best = next > best ? next : best;
  });
  float result = kMinusInfinity;
  for (size_t lane = 0; lane < kWidth; ++lane) result = best[lane] > result ? best[lane] : result;
  return result;
}

// values[count] = softmax(values * scale). Returns the denominator.
inline float softmax(float* values, size_t count, float scale) {
  const float maxLogit = maxValue(values, count);
  PartialSums sums;
  forEachVector(count, [&](size_t index, size_t part, auto access) {
    const FloatVec weight = access.padded(expApprox((access.load(values + index) - maxLogit) * scale), 0);
    access.store(values + index, weight);
    sums.parts[part] += weight;
  });
  const float total = sums.total();
  forEachVector(count, [&](size_t index, size_t, auto access) {
    access.store(values + index, access.load(values + index) / total);
  });
  return total;
}

// gated[count] = silu(gate[count]) * up[count]
inline void swiglu(float* gated, const float* gate, const float* up, size_t count) {
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const FloatVec z = access.load(gate + index);
    access.store(gated + index, (z * sigmoid(z)) * access.load(up + index));
  });
}

// Replaces gate[count] and up[count] with their gradients, given gatedGradient[count].
inline void swigluBackward(float* gate, float* up, const float* gatedGradient, size_t count) {
  forEachVector(count, [&](size_t index, size_t, auto access) {
    const FloatVec z = access.load(gate + index);
    const FloatVec s = sigmoid(z);
    const FloatVec gradient = access.load(gatedGradient + index);
    access.store(gate + index, (gradient * access.load(up + index)) * (s + (z * s) * (1.0f - s)));
    access.store(up + index, gradient * (z * s));
  });
}

}  // namespace
}  // namespace tritium
