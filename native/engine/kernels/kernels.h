// The arithmetic that is worth tuning, as one table for each instruction set.
// Every table gives the same bits. reference.cc spells out the order of operations that they share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tritium {

// A sum over a row keeps this many subtotals: element i joins subtotal i mod kLanes.
constexpr size_t kLanes = 16;
// Weights reach a product in panels of this many columns, a whole number of vectors on every processor.
constexpr size_t kPanel = 48;
constexpr size_t kMaxPlanes = 3;

// out[rows x cols] = left[rows x depth] * right[depth x cols]. Each element is one chain of fused
// multiply-adds in ascending depth, so no way of cutting the work into blocks changes it.
struct Product {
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
  // Start each chain from what `out` holds instead of zero.
  bool accumulate;
};

constexpr size_t kQuads = kPanel / 4;
constexpr float kTopByte = 127;
// A lane with no larger value rounds to zeros, so that no product of two scales is subnormal, and slow.
constexpr float kLeastRounded = 0x1p-56f;

// kPanel lanes, each kPanel deep, as signed bytes times the lane's scale. Unused bytes are zero.
struct alignas(64) Square {
  uint32_t quads[kQuads][kPanel];  // four neighbours in depth, the first in the lowest byte
  float scales[kPanel];            // the lane's largest magnitude over kTopByte; NaN if that is not finite
  int32_t totals[kPanel];          // the sum of the lane's bytes
};

// out[rows x cols], at most kPanel each way, from the lanes of squares that follow one another in depth. The
// dot product within a pair of squares is a whole number, so no instruction set can change it.
struct SquareProduct {
  size_t rows;
  size_t cols;
  size_t squares;
  const Square* left;
  const Square* right;
  float* out;
  size_t outStride;
  bool accumulate;
};

// One word holds a plane's trits for kTritGroup columns: bit j for +1 in column j, bit 16 + j for -1.
// Words of kTritGroup rows lie side by side, so a matrix expands as cheaply by columns as by rows.
constexpr size_t kTritGroup = 16;

struct PackedTrits {
  uint32_t* words;  // [paddedRows / kTritGroup][groups][planes][kTritGroup]
  float* scales;    // [planes][paddedRows]
  size_t planes;
  size_t paddedRows;
  size_t groups;

  // Forced inline: a shared copy might be the one compiled for an instruction set that is absent.
  [[gnu::always_inline]] uint32_t& word(size_t plane, size_t row, size_t group) const {
    return words[((row / kTritGroup * groups + group) * planes + plane) * kTritGroup + row % kTritGroup];
  }
  [[gnu::always_inline]] float& scale(size_t plane, size_t row) const {
    return scales[plane * paddedRows + row];
  }
};

// One word holds a row's levels for kLevelGroup columns, as signed bytes. Words of kLevelRows rows lie side
// by side.
constexpr size_t kLevelGroup = 4;
constexpr size_t kLevelRows = 16;

struct PackedLevels {
  uint32_t* words;  // [paddedRows / kLevelRows][groups][kLevelRows]
  float* scales;    // [paddedRows]
  size_t groups;

  [[gnu::always_inline]] uint32_t& word(size_t row, size_t group) const {
    return words[(row / kLevelRows * groups + group) * kLevelRows + row % kLevelRows];
  }
};

// AdamW's constants at one step.
struct AdamStep {
  float lr;
  float beta1;
  float beta2;
  float eps;
  float correction1;
  float correction2;
  float keep;
};

struct AdamState {
  float* masters;
  float* m;
  float* v;
};

struct Kernels {
  const char* name;

  void (*multiply)(const Product& product);

  // Each column of values[depth x lanes], at most kPanel each way, becomes a lane.
  void (*roundSquare)(Square& square, const float* values, size_t stride, size_t depth, size_t lanes);
  void (*multiplySquares)(const SquareProduct& product);

  // panel[count x kPanel] = effective weights from (row, col) on. `col` is a multiple of kPanel.
  void (*expand)(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count);
  // The same, transposed: `count` columns of kPanel rows. `row` is a multiple of kPanel, `col` of kTritGroup.
  void (*expandTransposed)(float* panel, const PackedTrits& trits, size_t row, size_t col, size_t count);
  // Fits a row's planes to masters[count], with sums in lanes. residual[count] is scratch.
  void (*requantise)(const PackedTrits& trits, size_t row, const float* masters, float* residual,
                     size_t count);

  // As `expand` and `expandTransposed`, for scale * level.
  void (*expandLevels)(float* panel, const PackedLevels& levels, size_t row, size_t col, size_t count);
  void (*expandLevelsTransposed)(float* panel, const PackedLevels& levels, size_t row, size_t col,
                                 size_t count);
  // Clamps masters[count] to top + 0.5 either way, and makes a row's levels the nearest within `top`.
  void (*roundLevels)(const PackedLevels& levels, size_t row, float* masters, size_t count, float top);
  // Turns the gradient of a row's weights into that of its masters, and returns that of its scale.
  float (*levelGradient)(float* gradient, const float* masters, size_t count, float top, float scale);

  void (*adamw)(const AdamState& state, const float* gradient, size_t count, const AdamStep& step);

  float (*sum)(const float* values, size_t count);
  float (*dot)(const float* left, const float* right, size_t count);
  float (*largest)(const float* values, size_t count);
  // values = softmax(values * scale) for a positive scale. Returns the sum that it divided by.
  float (*softmax)(float* values, size_t count, float scale);
  // gated = silu(gate) * up
  void (*swiglu)(float* gated, const float* gate, const float* up, size_t count);
  // Replaces `gate` and `up` with their gradients.
  void (*swigluBackward)(float* gate, float* up, const float* gatedGradient, size_t count);
};

extern const Kernels kAvx512VnniKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kPortableKernels;
extern const Kernels kReferenceKernels;

}  // namespace tritium
