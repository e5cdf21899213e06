#include "model/weights.h"

#include <algorithm>

#include "support/numbers.h"

namespace tritium {

void Weights::copyRow(const Kernels& kernels, float* target, size_t row) const {
  float piece[kPanel];
  for (size_t col = 0; col < cols; col += kPanel) {
    dequantise(kernels, piece, row, col, 1);
    std::copy_n(piece, std::min(kPanel, cols - col), target + col);
  }
}

DenseWeights::DenseWeights(Arena& arena, size_t rowCount, size_t colCount)
    : Weights(rowCount, colCount), panels_(arena.allocate<float>(roundUp(rows, kPanel) * cols)) {}

void DenseWeights::setRows(size_t first, size_t count, const float* values) {
  for (size_t col = 0; col < cols; ++col) {
    float* target = at(first, col);
    for (size_t row = 0; row < count; ++row) target[row] = values[row * cols + col];
  }
}

const float* DenseWeights::transposedPanel(const Kernels&, float*, size_t row, size_t col, size_t) const {
  return at(row, col);
}

void DenseWeights::dequantise(const Kernels&, float* panel, size_t row, size_t col, size_t count) const {
  const size_t width = std::min(kPanel, cols - col);
  for (size_t i = 0; i < count; ++i) {
    const float* source = at(row + i, col);
    for (size_t j = 0; j < width; ++j) panel[i * kPanel + j] = source[j * kPanel];
  }
}

TernaryWeights::TernaryWeights(Arena& arena, size_t rowCount, size_t colCount, size_t planes)
    : Weights(rowCount, colCount) {
  // Both dimensions are zero-padded to whole panels, so that the kernels have no edge cases.
  trits_.planes = planes;
  trits_.paddedRows = roundUp(rows, kPanel);
  trits_.groups = roundUp(cols, kPanel) / kTritGroup;
  trits_.words = arena.allocate<uint32_t>(trits_.paddedRows * trits_.groups * planes);
  trits_.scales = arena.allocate<float>(trits_.paddedRows * planes);
}

void TernaryWeights::setRow(size_t row, const QuantisedRow& quantised) {
  for (size_t plane = 0; plane < trits_.planes; ++plane) {
    trits_.scale(plane, row) = quantised.scales()[plane];
    const std::span<const int8_t> trits = quantised.trits(plane);
    for (size_t first = 0; first < cols; first += kTritGroup) {
      uint32_t word = 0;
      for (size_t bit = 0; bit < std::min(kTritGroup, cols - first); ++bit) {
        const int8_t trit = trits[first + bit];
        word |= (uint32_t{trit > 0} | uint32_t{trit < 0} << kTritGroup) << bit;
      }
      trits_.word(plane, row, first / kTritGroup) = word;
    }
  }
}

bool TernaryWeights::hasFiniteScales(size_t first, size_t count) const {
  for (size_t plane = 0; plane < trits_.planes; ++plane) {
    if (!allFinite({&trits_.scale(plane, first), count})) return false;
  }
  return true;
}

const float* TernaryWeights::transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                                             size_t count) const {
  kernels.dequantiseTransposed(scratch, trits_, row, col, count);
  return scratch;
}

void TernaryWeights::dequantise(const Kernels& kernels, float* panel, size_t row, size_t col,
                                size_t count) const {
  kernels.dequantise(panel, trits_, row, col, count);
}

}  // namespace tritium
