#include "model/weights.h"

#include <algorithm>
#include <functional>

#include "support/numbers.h"

namespace tritium {

namespace {

// Returns a weight's place in a matrix of transposed panels.
template <typename Element>
Element* at(Element* panels, size_t cols, size_t row, size_t col) {
  return panels + (row / kPanel * cols + col) * kPanel + row % kPanel;
}

// Stores narrow(values[count x cols]) from row `first` on.
template <typename Element, typename Narrow>
void storeRows(Element* panels, size_t cols, size_t first, size_t count, const float* values, Narrow narrow) {
  for (size_t col = 0; col < cols; ++col) {
    Element* target = at(panels, cols, first, col);
    for (size_t row = 0; row < count; ++row) target[row] = narrow(values[row * cols + col]);
  }
}

// Copies the weights of one row, from `col` to the end of its panel of columns, to target[kPanel].
template <typename Element>
void gatherRow(Element* target, const Element* panels, size_t cols, size_t row, size_t col) {
  const Element* source = at(panels, cols, row, col);
  for (size_t j = 0; j < std::min(kPanel, cols - col); ++j) target[j] = source[j * kPanel];
}

}  // namespace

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
  storeRows(panels_, cols, first, count, values, std::identity());
}

const float* DenseWeights::transposedPanel(const Kernels&, float*, size_t row, size_t col, size_t) const {
  return at(panels_, cols, row, col);
}

void DenseWeights::dequantise(const Kernels&, float* panel, size_t row, size_t col, size_t count) const {
  for (size_t i = 0; i < count; ++i) gatherRow(panel + i * kPanel, panels_, cols, row + i, col);
}

HalfWeights::HalfWeights(Arena& arena, size_t rowCount, size_t colCount, HalfFormat format)
    : Weights(rowCount, colCount),
      format_(format),
      panels_(arena.allocate<uint16_t>(roundUp(rows, kPanel) * cols)) {}

void HalfWeights::setRows(size_t first, size_t count, const float* values) {
  if (format_ == HalfFormat::kF16) return storeRows(panels_, cols, first, count, values, floatToSignedHalf);
  storeRows(panels_, cols, first, count, values,
            [](float value) { return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16); });
}

const float* HalfWeights::transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                                          size_t count) const {
  kernels.widenHalves(scratch, at(panels_, cols, row, col), count * kPanel, format_);
  return scratch;
}

void HalfWeights::dequantise(const Kernels& kernels, float* panel, size_t row, size_t col,
                             size_t count) const {
  // Several rows are gathered before any is widened, or each load would stall on its stores.
  uint16_t halves[kLanes * kPanel] = {};
  for (size_t first = 0; first < count; first += kLanes) {
    const size_t gathered = std::min(kLanes, count - first);
    for (size_t i = 0; i < gathered; ++i) gatherRow(halves + i * kPanel, panels_, cols, row + first + i, col);
    kernels.widenHalves(panel + first * kPanel, halves, gathered * kPanel, format_);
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
