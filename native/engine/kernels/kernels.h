// The performance-critical kernels, as one function table for each instruction set.
// All tables give bit-identical results. reference.cc defines the order of operations that they share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tritium {

// A reduction keeps this many partial sums: element i is added to sum i mod kLanes.
constexpr size_t kLanes = 16;
// Matmuls read weights in panels of this many columns, a multiple of every instruction set's vector width.
constexpr size_t kPanel = 48;
constexpr size_t kMaxPlanes = 3;

// out[rows x cols] = left[rows x depth] * right[depth x cols]. Each element is one chain of fused
// multiply-adds in ascending depth, so the result does not depend on how the work is blocked.
struct MatmulArgs {
  size_t rows;
  size_t cols;
  size_t depth;
  const float* left;
  size_t leftRowStride;
  size_t leftDepthStride;
  const float* right;
  size_t rightStride;
  float* out;
  size_t outStride;
  // Add to `out` instead of overwriting it.
  bool accumulate;
};

constexpr size_t kTileWords = kPanel / 4;
constexpr float kInt8Max = 127;
// A lane whose absolute maximum is below this is quantised to zeros, so that no product of two scales is
// subnormal, which would be slow.
constexpr float kMinAbsMax = 0x1p-56f;

// A [kPanel depth x kPanel lanes] tile quantised to int8, with one scale per lane. A lane is a row of a
// matmul's left operand or a column of its right one. Unused bytes are zero.
struct alignas(64) Int8Tile {
  uint32_t packed[kTileWords][kPanel];  // four consecutive depths per word, lowest byte first
  float scales[kPanel];                 // the lane's absmax / kInt8Max; NaN if not finite
  int32_t byteSums[kPanel];             // the sum of the lane's bytes
};

// out[rows x cols] = left[tiles] * right[tiles], where the tiles are consecutive in depth and rows,
// cols <= kPanel. The dot product within a pair of tiles is an exact integer on every instruction set.
struct Int8MatmulArgs {
  size_t rows;
  size_t cols;
  size_t tiles;
  const Int8Tile* left;
  const Int8Tile* right;
  float* out;
  size_t outStride;
  bool accumulate;
};

// One word holds a plane's trits for kTritGroup columns: bit j for +1 in column j, bit 16 + j for -1. The
// words of kTritGroup rows are adjacent, so a matrix dequantises as cheaply by columns as by rows.
constexpr size_t kTritGroup = 16;

struct PackedTrits {
  uint32_t* words;  // [paddedRows / kTritGroup][groups][planes][kTritGroup]
  float* scales;    // [planes][paddedRows]
  size_t planes;
  size_t paddedRows;
  size_t groups;

  // Always inlined, or the linker might keep a copy compiled for an instruction set that this CPU lacks.
  [[gnu::always_inline]] uint32_t& word(size_t plane, size_t row, size_t group) const {
    return words[((row / kTritGroup * groups + group) * planes + plane) * kTritGroup + row % kTritGroup];
  }
  [[gnu::always_inline]] float& scale(size_t plane, size_t row) const {
    return scales[plane * paddedRows + row];
  }
};

// One word holds a row's levels for kLevelGroup columns, as int8. The words of kLevelRows rows are adjacent.
constexpr size_t kLevelGroup = 4;
constexpr size_t kLevelRows = 16;

// weight = scale * level - offset. A scale and its offset cover 2^scaleShift columns, at least kLanes. By
// default they cover a whole row.
struct PackedLevels {
  uint32_t* words;           // [paddedRows / kLevelRows][groups][kLevelRows]
  float* scales;             // [paddedRows / kLevelRows][scalesPerRow][kLevelRows]
  float* offsets = nullptr;  // like `scales`, or null for none
  size_t groups;
  size_t scalesPerRow = 1;
  size_t scaleShift = 63;

  [[gnu::always_inline]] uint32_t& word(size_t row, size_t group) const {
    return words[(row / kLevelRows * groups + group) * kLevelRows + row % kLevelRows];
  }
  [[gnu::always_inline]] size_t scaleIndex(size_t row, size_t col) const {
    return (row / kLevelRows * scalesPerRow + (col >> scaleShift)) * kLevelRows + row % kLevelRows;
  }
};

struct PackedPanel;

enum class HalfFormat { kF16, kBf16 };

// One group of columns in kPanel rows, to be rounded with a candidate step and offset for each row. The
// arrays of [size x kPanel] have a row of the matrix in each lane.
struct GroupTrial {
  size_t size;
  const float* weights;  // [size x kPanel]
  const float* targets;  // [size x kPanel]: the weights, with the feedback of earlier groups
  const float* costs;    // [size]
  // [size x size]: column j receives feedback[j][k] times the error of each column k > j. Null for none.
  const float* feedback;
  size_t feedbackStride;
  const float* levels;  // [levelCount], ascending integers
  size_t levelCount;
  const float* steps;    // [kPanel]
  const float* offsets;  // [kPanel]

  // The results.
  float* positions;  // [size x kPanel]: the compensated weights, in units of levels
  float* chosen;     // [size x kPanel]: their nearest levels
  float* errors;     // [size x kPanel]: weight - (step * level - offset)
  float* losses;     // [kPanel]: the sum of cost * (compensated weight - (step * level - offset))^2
};

// AdamW's scalars for one step.
struct AdamStep {
  float lr;
  float beta1;
  float beta2;
  float eps;
  float correction1;  // 1 - beta1^step
  float correction2;  // 1 - beta2^step
  float decayFactor;  // 1 - lr * weightDecay
};

// The f32 master weights and AdamW's first and second moments, all of one length.
struct AdamState {
  float* masters;
  float* m;
  float* v;
};

struct Kernels {
  const char* name;

  // f32 matrix multiplication; see MatmulArgs.
  void (*matmul)(const MatmulArgs& args);

  // Quantises values[depth x lanes] to int8, with one scale per column. depth, lanes <= kPanel.
  void (*quantiseTile)(Int8Tile& tile, const float* values, size_t stride, size_t depth, size_t lanes);
  // int8 matrix multiplication; see Int8MatmulArgs.
  void (*matmulInt8)(const Int8MatmulArgs& args);

  // panel[count x kPanel] = the sum over planes of scale * trit, starting at (row, col).
  // `col` is a multiple of kPanel.
  void (*dequantise)(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count);
  // panel[count x kPanel] = the transpose of kPanel rows and `count` columns, starting at (row, col).
  // `row` is a multiple of kPanel, and `col` of kTritGroup.
  void (*dequantiseTransposed)(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count);
  // Absmean quantisation of one row: fits its scales and trits to masters[count], plane by plane.
  // residual[count] is scratch. Sums use kLanes partial sums.
  void (*requantise)(const PackedTrits& trits, size_t row, const float* masters, float* residual,
                     size_t count);

  // Like `dequantise` and `dequantiseTransposed`, for ladder and block weights.
  void (*dequantiseLevels)(float* panel, const PackedLevels& levels, size_t row, size_t col, size_t count);
  void (*dequantiseLevelsTransposed)(float* panel, const PackedLevels& levels, size_t row, size_t col,
                                     size_t count);
  // Clamps masters[count] to +-(top + 0.5) in place, and stores the nearest levels within +-top in `row`.
  void (*quantiseLevels)(const PackedLevels& levels, size_t row, float* masters, size_t count, float top);
  // Straight-through backward pass of weight = scale * level for one row. Turns gradient[count] of the
  // weights into that of masters[count] in place, and returns the scale's gradient.
  float (*levelsBackward)(float* gradient, const float* masters, size_t count, float top, float scale);

  // out[kPanel] = panel[kPanel x cols] * input[cols], with the bits of `matmul` on the expanded panel.
  void (*multiplyPacked)(float* out, const PackedPanel& panel, const float* input);
  // out[count x kPanel] = the transpose of the panel's `count` columns from `col`, a multiple of 4, on.
  void (*expandPacked)(float* out, const PackedPanel& panel, size_t col, size_t count);

  // values[count] = halves[count], which are finite. `count` is a multiple of kLanes.
  void (*widenHalves)(float* values, const uint16_t* halves, size_t count, HalfFormat format);
  // Clamps masters[count] to -0.5..lastCode + 0.5 in place, and rounds them to codes[count] within
  // 0..lastCode. A NaN stays, and gets code 0. `count` is a multiple of kLanes.
  void (*roundToCodes)(uint8_t* codes, float* masters, size_t count, float lastCode);
  // For each group of `groupSize`, a multiple of kLanes: dots[group] = its sum of gradient * level, and,
  // unless `sums` is null, sums[group] = its sum of the gradient.
  void (*groupSums)(float* dots, float* sums, const float* gradient, const int8_t* levels, size_t groups,
                    size_t groupSize);

  // Rounds a group's columns, from the last to the first; see GroupTrial.
  void (*tryGroup)(const GroupTrial& trial);

  // One AdamW step on `count` elements of the state, given gradient[count].
  void (*adamw)(const AdamState& state, const float* gradient, size_t count, const AdamStep& step);

  // Reductions over [count] elements.
  float (*sum)(const float* values, size_t count);
  float (*dot)(const float* left, const float* right, size_t count);
  float (*maxValue)(const float* values, size_t count);
  // values[count] = softmax(values * scale), for a positive scale. Returns the denominator, which is the sum
  // of the exponentials after the maximum has been subtracted.
  float (*softmax)(float* values, size_t count, float scale);
  // gated[count] = silu(gate[count]) * up[count]
  void (*swiglu)(float* gated, const float* gate, const float* up, size_t count);
  // Replaces gate[count] and up[count] with their gradients, given gatedGradient[count].
  void (*swigluBackward)(float* gate, float* up, const float* gatedGradient, size_t count);
};

extern const Kernels kAvx512VnniKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kPortableKernels;
extern const Kernels kReferenceKernels;

}  // namespace tritium
