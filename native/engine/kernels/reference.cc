// Reference kernels: the simplest loops that give the required bits. The tuned kernels are tested against
// them. kernels.h gives each kernel's purpose and shapes.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/exponential.h"
#include "kernels/kernels.h"
#include "kernels/packed_panel.h"
#include "support/numbers.h"

namespace tritium {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Sums term(0..count) into kLanes partial sums, then adds those pairwise, as the vector code does.
template <typename Term>
float sumInLanes(size_t count, Term term) {
  float lanes[kLanes] = {};
  for (size_t i = 0; i < count; ++i) lanes[i % kLanes] += term(i);
  for (size_t half = kLanes / 2; half > 0; half /= 2) {
    for (size_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

void matmul(const MatmulArgs& p) {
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

void quantiseTile(Int8Tile& tile, const float* values, size_t stride, size_t depth, size_t lanes) {
  tile = {};
  for (size_t lane = 0; lane < lanes; ++lane) {
    float maxValue = 0;
    bool finite = true;
    for (size_t k = 0; k < depth; ++k) {
      finite = finite && std::isfinite(values[k * stride + lane]);
      maxValue = std::max(maxValue, std::abs(values[k * stride + lane]));
    }
    if (!finite) tile.scales[lane] = NAN;
    if (!finite || maxValue < kMinAbsMax) continue;
    tile.scales[lane] = maxValue / kInt8Max;
    for (size_t k = 0; k < depth; ++k) {
      const auto level =
          static_cast<int32_t>(std::nearbyint(values[k * stride + lane] * (kInt8Max / maxValue)));
      tile.packed[k / 4][lane] |= (static_cast<uint32_t>(level) & 0xff) << 8 * (k % 4);
      tile.byteSums[lane] += level;
    }
  }
}

int32_t levelAt(const Int8Tile& tile, size_t lane, size_t k) {
  return static_cast<int8_t>(tile.packed[k / 4][lane] >> 8 * (k % 4));
}

void matmulInt8(const Int8MatmulArgs& p) {
  for (size_t row = 0; row < p.rows; ++row) {
    for (size_t col = 0; col < p.cols; ++col) {
      float& out = p.out[row * p.outStride + col];
      if (!p.accumulate) out = 0;
      for (size_t tile = 0; tile < p.tiles; ++tile) {
        const Int8Tile& left = p.left[tile];
        const Int8Tile& right = p.right[tile];
        int32_t dot = 0;
        for (size_t k = 0; k < kPanel; ++k) dot += levelAt(left, row, k) * levelAt(right, col, k);
        out = std::fma(static_cast<float>(dot), left.scales[row] * right.scales[col], out);
      }
    }
  }
}

// Returns the sum over planes of scale * trit for one weight.
float effectiveWeight(const PackedTrits& trits, size_t row, size_t col) {
  float total = 0;
  for (size_t plane = 0; plane < trits.planes; ++plane) {
    const uint32_t bits = trits.word(plane, row, col / kTritGroup) >> (col % kTritGroup);
    if (bits & 1) total += trits.scale(plane, row);
    if (bits >> kTritGroup & 1) total -= trits.scale(plane, row);
  }
  return total;
}

void dequantise(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j) panel[i * kPanel + j] = effectiveWeight(trits, row + i, col + j);
  }
}

void dequantiseTransposed(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count) {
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

float weightAt(const PackedLevels& levels, size_t row, size_t col) {
  const size_t index = levels.scaleIndex(row, col);
  return levels.scales[index] * levelAt(levels, row, col) - (levels.offsets ? levels.offsets[index] : 0);
}

void dequantiseLevels(float* panel, const PackedLevels& levels, size_t row, size_t col, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j) panel[i * kPanel + j] = weightAt(levels, row + i, col + j);
  }
}

void dequantiseLevelsTransposed(float* panel, const PackedLevels& levels, size_t row, size_t col,
                                size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kPanel; ++j) panel[i * kPanel + j] = weightAt(levels, row + j, col + i);
  }
}

float nearestLevel(float master, float top) { return std::nearbyint(std::clamp(master, -top, top)); }

void quantiseLevels(const PackedLevels& levels, size_t row, float* masters, size_t count, float top) {
  for (size_t i = 0; i < count; ++i) {
    masters[i] = std::clamp(masters[i], -top - 0.5f, top + 0.5f);
    levelAt(levels, row, i) = std::isnan(masters[i]) ? 0 : static_cast<int8_t>(nearestLevel(masters[i], top));
  }
}

float levelsBackward(float* gradient, const float* masters, size_t count, float top, float scale) {
  const float total =
      sumInLanes(count, [&](size_t i) { return gradient[i] * nearestLevel(masters[i], top); });
  for (size_t i = 0; i < count; ++i) gradient[i] *= scale;
  return total;
}

void multiplyPacked(float* out, const PackedPanel& panel, const float* input) {
  for (size_t row = 0; row < kPanel; ++row) {
    float sum = 0;
    for (size_t col = 0; col < panel.cols; ++col)
      sum = std::fma(input[col], packedWeight(panel, row, col), sum);
    out[row] = sum;
  }
}

void expandPacked(float* out, const PackedPanel& panel, size_t col, size_t count) {
  for (size_t k = 0; k < count; ++k) {
    for (size_t row = 0; row < kPanel; ++row) out[k * kPanel + row] = packedWeight(panel, row, col + k);
  }
}

void widenHalves(float* values, const uint16_t* halves, size_t count, HalfFormat format) {
  std::transform(halves, halves + count, values, format == HalfFormat::kF16 ? halfToFloat : bfloatToFloat);
}

void roundToCodes(uint8_t* codes, float* masters, size_t count, float lastCode) {
  for (size_t i = 0; i < count; ++i) {
    masters[i] = std::clamp(masters[i], -0.5f, lastCode + 0.5f);
    codes[i] = masters[i] > 0 ? static_cast<uint8_t>(std::nearbyint(std::min(masters[i], lastCode))) : 0;
  }
}

void groupSums(float* dots, float* sums, const float* gradient, const int8_t* levels, size_t groups,
               size_t groupSize) {
  for (size_t group = 0; group < groups; ++group, gradient += groupSize, levels += groupSize) {
    dots[group] = sumInLanes(groupSize, [&](size_t i) { return gradient[i] * levels[i]; });
    if (sums != nullptr) sums[group] = sumInLanes(groupSize, [&](size_t i) { return gradient[i]; });
  }
}

// Ties go to the even level of consecutive integers, and otherwise to the lower one.
float nearestOf(const float* levels, size_t count, float position) {
  float level = levels[0];
  if (levels[count - 1] - level == static_cast<float>(count - 1)) {
    return position > level ? std::nearbyint(std::min(position, levels[count - 1])) + 0.0f : level;
  }
  for (size_t code = 1; code < count; ++code) {
    if (position > 0.5f * (levels[code - 1] + levels[code])) level = levels[code];
  }
  return level;
}

void tryGroup(const GroupTrial& p) {
  for (size_t lane = 0; lane < kPanel; ++lane) {
    const float inverse = p.steps[lane] == 0 ? 0 : 1 / p.steps[lane];
    p.losses[lane] = 0;
    for (size_t col = p.size; col-- > 0;) {
      const size_t at = col * kPanel + lane;
      float target = p.targets[at];
      for (size_t k = p.size - 1; p.feedback != nullptr && k > col; --k) {
        target = std::fma(p.feedback[col * p.feedbackStride + k], p.errors[k * kPanel + lane], target);
      }
      p.positions[at] = (target + p.offsets[lane]) * inverse;
      p.chosen[at] = nearestOf(p.levels, p.levelCount, p.positions[at]);
      const float value = p.steps[lane] * p.chosen[at] - p.offsets[lane];
      p.errors[at] = p.weights[at] - value;
      p.losses[lane] += p.costs[col] * ((target - value) * (target - value));
    }
  }
}

void adamw(const AdamState& state, const float* gradient, size_t count, const AdamStep& step) {
  for (size_t i = 0; i < count; ++i) {
    const float g = gradient[i];
    const float m = state.m[i] = step.beta1 * state.m[i] + (1 - step.beta1) * g;
    const float v = state.v[i] = step.beta2 * state.v[i] + ((1 - step.beta2) * g) * g;
    const float direction = (m / step.correction1) / (std::sqrt(v / step.correction2) + step.eps);
    state.masters[i] = state.masters[i] * step.decayFactor - step.lr * direction;
  }
}

float expApprox(float x) {
  using namespace exponential;
  if (x < kMinInput) return 0;
  if (x > kMaxInput) return kInfinity;
  const float rounded = std::fma(x, kLog2E, kRounder);
  const float n = rounded - kRounder;
  const float r = std::fma(n, -kLn2Low, std::fma(n, -kLn2High, x));
  float series = 0;
  for (float coefficient : kSeries) series = std::fma(series, r, coefficient);
  return series * std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) << 23);
}

float sigmoid(float x) { return 1 / (1 + expApprox(-x)); }

float sum(const float* values, size_t count) {
  return sumInLanes(count, [&](size_t i) { return values[i]; });
}

float dot(const float* left, const float* right, size_t count) {
  return sumInLanes(count, [&](size_t i) { return left[i] * right[i]; });
}

float maxValue(const float* values, size_t count) {
  float best = -kInfinity;
  for (size_t i = 0; i < count; ++i) best = std::max(best, values[i]);
  return best;
}

float softmax(float* values, size_t count, float scale) {
  const float maxLogit = maxValue(values, count);
  for (size_t i = 0; i < count; ++i) values[i] = expApprox((values[i] - maxLogit) * scale);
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
    .matmul = matmul,
    .quantiseTile = quantiseTile,
    .matmulInt8 = matmulInt8,
    .dequantise = dequantise,
    .dequantiseTransposed = dequantiseTransposed,
    .requantise = requantise,
    .dequantiseLevels = dequantiseLevels,
    .dequantiseLevelsTransposed = dequantiseLevelsTransposed,
    .quantiseLevels = quantiseLevels,
    .levelsBackward = levelsBackward,
    .multiplyPacked = multiplyPacked,
    .expandPacked = expandPacked,
    .widenHalves = widenHalves,
    .roundToCodes = roundToCodes,
    .groupSums = groupSums,
    .tryGroup = tryGroup,
    .adamw = adamw,
    .sum = sum,
    .dot = dot,
    .maxValue = maxValue,
    .softmax = softmax,
    .swiglu = swiglu,
    .swigluBackward = swigluBackward,
};

}  // namespace tritium
