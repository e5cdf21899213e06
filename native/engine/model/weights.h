// Storage formats of a weight matrix[rows x cols], where rows are outputs and columns are inputs.
#pragma once

#include "kernels/kernels.h"
#include "model/quantiser.h"
#include "support/arena.h"

namespace tritium {

class PackedWeights;

class Weights {
 public:
  Weights(size_t rowCount, size_t colCount) : rows(rowCount), cols(colCount) {}
  virtual ~Weights() = default;

  // For the forward pass: returns [count x kPanel], the transpose of kPanel rows and `count` columns starting
  // at (row, col). The result points into `scratch` or into the weights. Rows past the end are zero.
  virtual const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                                       size_t count) const = 0;

  // For the backward pass: panel[count x kPanel] = `count` rows and kPanel columns starting at (row, col).
  // `col` is a multiple of kPanel.
  virtual void dequantise(const Kernels& kernels, float* panel, size_t row, size_t col,
                          size_t count) const = 0;

  // Null for the other formats. A packed matrix's panels may hold its rows in another order.
  virtual const PackedWeights* packed() const { return nullptr; }

  // Dequantises one row into target[cols].
  void copyRow(const Kernels& kernels, float* target, size_t row) const;

  const size_t rows;
  const size_t cols;
};

// f32 weights, stored as transposed panels so that the forward pass reads them in place.
class DenseWeights final : public Weights {
 public:
  DenseWeights(Arena& arena, size_t rowCount, size_t colCount);

  // Stores values[count x cols]. The rows must lie within one panel.
  void setRows(size_t first, size_t count, const float* values);

  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                               size_t count) const override;
  void dequantise(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override;

 private:
  float* panels_;
};

// f16 or bf16 weights, in the layout of DenseWeights, widened panel by panel during a matmul.
class HalfWeights final : public Weights {
 public:
  HalfWeights(Arena& arena, size_t rowCount, size_t colCount, HalfFormat format);

  // Stores values[count x cols], which the format must hold exactly. The rows must lie within one panel.
  void setRows(size_t first, size_t count, const float* values);

  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                               size_t count) const override;
  void dequantise(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override;

 private:
  HalfFormat format_;
  uint16_t* panels_;
};

// Ternary planes at two bits per trit, dequantised panel by panel during a matmul.
class TernaryWeights final : public Weights {
 public:
  TernaryWeights(Arena& arena, size_t rowCount, size_t colCount, size_t planes);

  const PackedTrits& trits() const { return trits_; }
  void setRow(size_t row, const QuantisedRow& quantised);
  // False if a row was fitted to non-finite values, or their sum overflowed.
  bool hasFiniteScales(size_t first, size_t count) const;

  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                               size_t count) const override;
  void dequantise(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override;

 private:
  PackedTrits trits_;
};

}  // namespace tritium
