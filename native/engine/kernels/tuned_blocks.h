// Vectorised kernels for rounding to block grids and training on them, and for widening 16-bit weights.
#pragma once

#include "kernels/tuned_ladder.h"

namespace tritium {
namespace {

inline void widenHalves(float* values, const uint16_t* halves, size_t count, HalfFormat format) {
  for (size_t index = 0; index < count; index += kWidth) {
    const UintVec bits = widenWords(halves + index);
    if (format == HalfFormat::kBf16) {
      FullAccess{}.store(values + index, FloatVec(bits << 16));
      continue;
    }
    const IntVec size = IntVec(bits & 0x7fffu);
    const UintVec subnormal = UintVec(__builtin_convertvector(size, FloatVec) * 0x1p-24f);
    const UintVec normal = (UintVec(size) << 13) + 0x38000000u;
    FullAccess{}.store(values + index,
                       FloatVec((bits & 0x8000u) << 16 | (size < 0x400 ? subnormal : normal)));
  }
}

inline void roundToCodes(uint8_t* codes, float* masters, size_t count, float lastCode) {
  for (size_t index = 0; index < count; index += kWidth) {
    FloatVec master = FullAccess{}.load(masters + index);
    master = master > lastCode + 0.5f ? splat(lastCode + 0.5f) : master;
    master = master < -0.5f ? splat(-0.5f) : master;
    FullAccess{}.store(masters + index, master);
    master = master > 0 ? master : FloatVec{};
    narrowToBytes(codes + index, UintVec((master < lastCode ? master : splat(lastCode)) + kLevelRounder));
  }
}

inline void groupSums(float* dots, float* sums, const float* gradient, const int8_t* levels, size_t groups,
                      size_t groupSize) {
  for (size_t group = 0; group < groups; ++group) {
    PartialSums dot;
    PartialSums sum;
    for (size_t first = 0; first < groupSize; first += kLanes) {
#pragma GCC unroll 4
      for (size_t part = 0; part < kParts; ++part, gradient += kWidth, levels += kWidth) {
        const FloatVec values = FullAccess{}.load(gradient);
        dot.parts[part] += values * widenBytes(levels);
        sum.parts[part] += values;
      }
    }
    dots[group] = dot.total();
    if (sums != nullptr) sums[group] = sum.total();
  }
}

// A trial works on this many vectors of rows at once, which hides the latency of each one's chain of
// feedback.
constexpr size_t kTrialVectors = kWidth == 16 ? 3 : 6;
using TrialVectors = FloatVec[kTrialVectors];

// Calls `body(vector, its first lane)` for each of them.
template <typename Body>
[[gnu::always_inline]] inline void forTrialVectors(Body body) {
#pragma GCC unroll 6
  for (size_t v = 0; v < kTrialVectors; ++v) body(v, v * kWidth);
}

[[gnu::always_inline]] inline void findNearest(TrialVectors& nearest, const float* positions,
                                               const float* levels, size_t count) {
  const FloatVec lowest = splat(levels[0]);
  if (levels[count - 1] - levels[0] == static_cast<float>(count - 1)) {
    const FloatVec highest = splat(levels[count - 1]);
    return forTrialVectors([&](size_t v, size_t lane) {
      FloatVec position = FullAccess{}.load(positions + lane);
      position = position > lowest ? position : lowest;
      nearest[v] = ((position < highest ? position : highest) + kLevelRounder) - kLevelRounder;
    });
  }
  forTrialVectors([&](size_t v, size_t) { nearest[v] = lowest; });
  for (size_t code = 1; code < count; ++code) {
    const FloatVec boundary = splat(0.5f * (levels[code - 1] + levels[code]));
    const FloatVec level = splat(levels[code]);
    forTrialVectors([&](size_t v, size_t lane) {
      nearest[v] = FullAccess{}.load(positions + lane) > boundary ? level : nearest[v];
    });
  }
}

inline void tryGroup(const GroupTrial& shared) {
  const GroupTrial p = shared;
  const FullAccess access;
  for (size_t first = 0; first < kPanel; first += kTrialVectors * kWidth) {
    TrialVectors steps, offsets, inverses, losses = {};
    forTrialVectors([&](size_t v, size_t lane) {
      steps[v] = access.load(p.steps + first + lane);
      offsets[v] = access.load(p.offsets + first + lane);
      inverses[v] = steps[v] == 0 ? FloatVec{} : 1 / steps[v];
    });
    for (size_t col = p.size; col-- > 0;) {
      const size_t at = col * kPanel + first;
      TrialVectors targets, nearest;
      forTrialVectors([&](size_t v, size_t lane) { targets[v] = access.load(p.targets + at + lane); });
      for (size_t k = p.size - 1; p.feedback != nullptr && k > col; --k) {
        const FloatVec factor = splat(p.feedback[col * p.feedbackStride + k]);
        const float* errors = p.errors + k * kPanel + first;
        forTrialVectors([&](size_t v, size_t lane) {
          targets[v] = fmadd(factor, access.load(errors + lane), targets[v]);
        });
      }
      forTrialVectors([&](size_t v, size_t lane) {
        access.store(p.positions + at + lane, (targets[v] + offsets[v]) * inverses[v]);
      });
      findNearest(nearest, p.positions + at, p.levels, p.levelCount);
      const float cost = p.costs[col];
      forTrialVectors([&](size_t v, size_t lane) {
        const FloatVec value = steps[v] * nearest[v] - offsets[v];
        access.store(p.chosen + at + lane, nearest[v]);
        access.store(p.errors + at + lane, access.load(p.weights + at + lane) - value);
        losses[v] += cost * ((targets[v] - value) * (targets[v] - value));
      });
    }
    forTrialVectors([&](size_t v, size_t lane) { access.store(p.losses + first + lane, losses[v]); });
  }
}

}  // namespace
}  // namespace tritium
