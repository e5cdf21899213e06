// Each kernel as the plainest loop that gives its bits. The tuned kernels are tested against these.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/exponential.h"
#include "kernels/kernels.h"

namespace tritium {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename Term>
float sumInLanes(size_t count, Term term) {
  float lanes[kLanes] = {};
  for (size_t i = 0; i < count; ++i) lanes[i % kLanes] += term(i);
  for (size_t half = kLanes / 2; half > 0; half /= 2) {
    for (size_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

void multiply(const Product& p) {
  for (size_t row = 0; row < p.rows; ++row) {
    for (size_t col = 0; col < p.cols; ++col) {
      float& out = p.out[row * p.outStride + col];
      if (!p.accumulate) out = 0;
      for (size_t k = 0; k < p.depth; ++k) {
        const float left = p.left[row * p.leftRowStride + k * p.leftDepthStride];
        out = std::fma(left, p.right[k * p.rightStride + col], out);
      }
    }
  }
}

void roundSquare(Square& square, const float* values, size_t stride, size_t depth, size_t lanes) {
  square = {};
  for (size_t lane = 0; lane < lanes; ++lane) {
    float largest = 0;
    bool finite = true;
    for (size_t k = 0; k < depth; ++k) {
      finite = finite && std::isfinite(values[k * stride + lane]);
      largest = std::max(largest, std::abs(values[k * stride + lane]));
    }
    if (!finite) square.scales[lane] = NAN;
    if (!finite || largest < kLeastRounded) continue;
    square.scales[lane] = largest / kTopByte;
    for (size_t k = 0; k < depth; ++k) {
      const auto level =
          static_cast<int32_t>(std::nearbyint(values[k * stride + lane] * (kTopByte / largest)));
      square.quads[k / 4][lane] |= (static_cast<uint32_t>(level) & 0xff) << 8 * (k % 4);
      square.totals[lane] += level;
    }
  }
}

int32_t levelAt(const Square& square, size_t lane, size_t k) {
  return static_cast<int8_t>(square.quads[k / 4][lane] >> 8 * (k % 4));
}

void multiplySquares(const SquareProduct& p) {
  for (size_t row = 0; row < p.rows; ++row) {
    for (size_t col = 0; col < p.cols; ++col) {
      float& out = p.out[row * p.outStride + col];
      if (!p.accumulate) out = 0;
      for (size_t square = 0; square < p.squares; ++square) {
        const Square& left = p.left[square];
        const Square& right = p.right[square];
        int32_t dot = 0;
        for (size_t k = 0; k < kPanel; ++k) dot += levelAt(left, row, k) * levelAt(right, col, k);
        out = std::fma(static_cast<float>(dot), left.scales[row] * right.scales[col], out);
      }
    }
  }
}

float effectiveWeight(const PackedTrits& trits, size_t row, size_t col) {
  float total = 0;
  for (size_t plane = 0; plane < trits.planes; ++plane) {
    const uint32_t bits = trits.word(plane, row, col / kTritGroup) >> (col % kTritGroup);
    if (bits & 1) total += trits.scale(plane, row);
    if (bits >> kTritGroup & 1) total -= trits.scale(plane, row);
  }
  return total;
}

void expand(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j) panel[i * kPanel + j] = effectiveWeight(trits, row + i, col + j);
  }
}

void expandTransposed(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j) panel[i * kPanel + j] = effectiveWeight(trits, row + j, col + i);
  }
}

void requantise(const PackedTrits& trits, size_t row, const float* masters, float* residual, size_t count) {
  std::copy_n(masters, count, residual);
  for (size_t plane = 0; plane < trits.planes; ++plane) {
    const float scale =
        sumInLanes(count, [&](size_t i) { return std::abs(residual[i]); }) / static_cast<float>(count);
    trits.scale(plane, row) = scale;
    for (size_t i = 0; i < count; ++i) {
      uint32_t& word = trits.word(plane, row, i / kTritGroup);
      if (i % kTritGroup == 0) word = 0;
      const float quotient = scale == 0 ? 0 : residual[i] / scale;
      if (quotient >= 0.5f) {
        word |= 1u << (i % kTritGroup);
        residual[i] -= scale;
      } else if (quotient <= -0.5f) {
        word |= 1u << (kTritGroup + i % kTritGroup);
        residual[i] += scale;
      }
    }
  }
}

int8_t& levelAt(const PackedLevels& levels, size_t row, size_t col) {
  return reinterpret_cast<int8_t*>(&levels.word(row, col / kLevelGroup))[col % kLevelGroup];
}

void expandLevels(float* panel, const PackedLevels& levels, size_t row, size_t col, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j)
      panel[i * kPanel + j] = levels.scales[row + i] * levelAt(levels, row + i, col + j);
  }
}

void expandLevelsTransposed(float* panel, const PackedLevels& levels, size_t row, size_t col, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j)
      panel[i * kPanel + j] = levels.scales[row + j] * levelAt(levels, row + j, col + i);
  }
}

float nearestLevel(float master, float top) { return std::nearbyint(std::clamp(master, -top, top)); }

void roundLevels(const PackedLevels& levels, size_t row, float* masters, size_t count, float top) {
  for (size_t i = 0; i < count; ++i) {
    masters[i] = std::clamp(masters[i], -top - 0.5f, top + 0.5f);
    levelAt(levels, row, i) = std::isnan(masters[i]) ? 0 : static_cast<int8_t>(nearestLevel(masters[i], top));
  }
}

float levelGradient(float* gradient, const float* masters, size_t count, float top, float scale) {
  const float total =
      sumInLanes(count, [&](size_t i) { return gradient[i] * nearestLevel(masters[i], top); });
  for (size_t i = 0; i < count; ++i) gradient[i] *= scale;
  return total;
}

void adamw(const AdamState& state, const float* gradient, size_t count, const AdamStep& step) {
  for (size_t i = 0; i < count; ++i) {
    const float g = gradient[i];
    const float m = state.m[i] = step.beta1 * state.m[i] + (1 - step.beta1) * g;
    const float v = state.v[i] = step.beta2 * state.v[i] + ((1 - step.beta2) * g) * g;
    const float direction = (m / step.correction1) / (std::sqrt(v / step.correction2) + step.eps);
    state.masters[i] = state.masters[i] * step.keep - step.lr * direction;
  }
}

float exponentiate(float x) {
  using namespace exponential;
  if (x < kLowest) return 0;
  if (x > kHighest) return kInfinity;
  const float rounded = std::fma(x, kLog2E, kRounder);
  const float n = rounded - kRounder;
  const float r = std::fma(n, -kLn2Low, std::fma(n, -kLn2High, x));
  float series = 0;
  for (float coefficient : kSeries) series = std::fma(series, r, coefficient);
  return series * std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) << 23);
}

float sigmoid(float x) { return 1 / (1 + exponentiate(-x)); }

float sum(const float* values, size_t count) {
  return sumInLanes(count, [&](size_t i) { return values[i]; });
}

float dot(const float* left, const float* right, size_t count) {
  return sumInLanes(count, [&](size_t i) { return left[i] * right[i]; });
}

float largest(const float* values, size_t count) {
  float best = -kInfinity;
  for (size_t i = 0; i < count; ++i) best = std::max(best, values[i]);
  return best;
}

float softmax(float* values, size_t count, float scale) {
  const float peak = largest(values, count);
  for (size_t i = 0; i < count; ++i) values[i] = exponentiate((values[i] - peak) * scale);
  const float total = sum(values, count);
  for (size_t i = 0; i < count; ++i) values[i] /= total;
  return total;
}

void swiglu(float* gated, const float* gate, const float* up, size_t count) {
  for (size_t i = 0; i < count; ++i) gated[i] = (gate[i] * sigmoid(gate[i])) * up[i];
}

void swigluBackward(float* gate, float* up, const float* gatedGradient, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const float z = gate[i];
    const float s = sigmoid(z);
    gate[i] = (gatedGradient[i] * up[i]) * (s + (z * s) * (1 - s));
    up[i] = gatedGradient[i] * (z * s);
  }
}

}  // namespace

constinit const Kernels kReferenceKernels = {
    .name = "reference",
    .multiply = multiply,
    .roundSquare = roundSquare,
    .multiplySquares = multiplySquares,
    .expand = expand,
    .expandTransposed = expandTransposed,
    .requantise = requantise,
    .expandLevels = expandLevels,
    .expandLevelsTransposed = expandLevelsTransposed,
    .roundLevels = roundLevels,
    .levelGradient = levelGradient,
    .adamw = adamw,
    .sum = sum,
    .dot = dot,
    .largest = largest,
    .softmax = softmax,
    .swiglu = swiglu,
    .swigluBackward = swigluBackward,
};

}  // namespace tritium
