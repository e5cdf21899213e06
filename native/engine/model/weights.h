// The forms in which a matrix[rows = outputs x cols = inputs] is held for computing.
#pragma once

#include "kernels/kernels.h"
#include "model/quantiser.h"
#include "support/arena.h"

namespace tritium {

class Weights {
 public:
  Weights(size_t rowCount, size_t colCount) : rows(rowCount), cols(colCount) {}
  virtual ~Weights() = default;

  // [count x kPanel]: the transpose of kPanel rows from `row` and `count` columns from `col`.
  // It lies either in `scratch` or in the weights themselves. Rows past the last are zero.
  virtual const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                                       size_t count) const = 0;

  // panel[count x kPanel] = `count` rows from `row`, and kPanel columns from `col`, a multiple of kPanel.
  virtual void expand(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const = 0;

  void copyRow(const Kernels& kernels, float* target, size_t row) const;

  const size_t rows;
  const size_t cols;
};

// Floats, stored as transposed panels so that a forward pass reads them in place.
class DenseWeights final : public Weights {
 public:
  DenseWeights(Arena& arena, size_t rowCount, size_t colCount);

  // values[count x cols], within one panel.
  void setRows(size_t first, size_t count, const float* values);

  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                               size_t count) const override;
  void expand(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override;

 private:
  float* at(size_t row, size_t col) const {
    return panels_ + (row / kPanel * cols + col) * kPanel + row % kPanel;
  }

  float* panels_;
};

// Two bits a weight and plane, expanded panel by panel while a product runs.
class TernaryWeights final : public Weights {
 public:
  TernaryWeights(Arena& arena, size_t rowCount, size_t colCount, size_t planes);

  const PackedTrits& trits() const { return trits_; }
  void setRow(size_t row, const QuantisedRow& quantised);
  // False when a row was fitted to values that are not finite, or whose sum is not.
  bool hasFiniteScales(size_t first, size_t count) const;

  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                               size_t count) const override;
  void expand(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override;

 private:
  PackedTrits trits_;
};

}  // namespace tritium
