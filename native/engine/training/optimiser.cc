#include "training/optimiser.h"

#include <algorithm>

#include "model/linear.h"
#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// Whole groups of rows, so that no two threads write trits to one cache line.
constexpr size_t kTileRows = 2 * kTritGroup;

}  // namespace

Optimiser::Optimiser(Arena& arena, Processor& processor, const Parameters& parameters,
                     const AdamSettings& settings, size_t tokens)
    : processor_(processor), parameters_(parameters), settings_(settings) {
  const Architecture& architecture = parameters.architecture();
  const size_t widest = architecture.widestInput();
  inputPanels_ = arena.take<float>(tokens * roundUp(widest, kPanel));
  for (size_t thread = 0; thread < processor.pool.size(); ++thread) {
    scratch_.push_back({arena.matrix(kTileRows, widest),
                        {arena.take<float>(tokens * kTileRows), tokens, kTileRows, kTileRows}});
  }
}

void Optimiser::beginStep(uint64_t step, float lr) {
  stepNumber_ = step;
  step_ = settings_.at(step, lr);
}

void Optimiser::update(std::initializer_list<Output> outputs, Matrix input, const Lookup& lookup) {
  const auto tilesOf = [](const Output& output) { return divideUp(output.gradient.cols, kTileRows); };
  size_t tiles = 0;
  for (const Output& output : outputs) tiles += tilesOf(output);

  packInput(input);
  processor_.pool.run(tiles, [&](size_t index, size_t thread) {
    const Output* output = outputs.begin();
    for (; index >= tilesOf(*output); ++output) index -= tilesOf(*output);

    const size_t first = index * kTileRows;
    const size_t count = std::min(kTileRows, output->gradient.cols - first);
    const Scratch& scratch = scratch_[thread];
    const Matrix tile = scratch.tile.rowRange(0, count).colRange(0, input.cols);
    computeTile(tile, scratch.outputGradients, output->gradient.colRange(first, count), input);
    applyTile(output->matrix, first, tile, lookup);
  });
}

void Optimiser::updateEmbedding(const Lookup& lookup) {
  const size_t vocab = parameters_.architecture().vocab;
  processor_.pool.runRanges(vocab, kTileRows, [&](size_t first, size_t count, size_t thread) {
    const Matrix tile = scratch_[thread].tile.rowRange(0, count).colRange(0, lookup.gradient.cols);
    for (size_t row = 0; row < count; ++row) std::fill_n(tile.row(row), tile.cols, 0.0f);
    applyTile(Architecture::kEmbedding, first, tile, lookup);
  });
}

Matrix Optimiser::inputPanel(size_t col, Matrix input) const {
  return {inputPanels_ + col * input.rows, input.rows, std::min(kPanel, input.cols - col), kPanel};
}

// Every tile reads the whole input, so it pays to lay it out in the order of reading.
void Optimiser::packInput(Matrix input) const {
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    for (size_t col = 0; col < input.cols; col += kPanel) {
      const Matrix panel = inputPanel(col, input);
      std::copy_n(input.row(token) + col, panel.cols, panel.row(token));
    }
  });
}

// tile = outputGradients^T * input
void Optimiser::computeTile(Matrix tile, Matrix packedGradients, Matrix outputGradients, Matrix input) const {
  for (size_t token = 0; token < input.rows; ++token) {
    std::copy_n(outputGradients.row(token), tile.rows, packedGradients.row(token));
  }
  for (size_t col = 0; col < input.cols; col += kPanel) {
    const Matrix panel = inputPanel(col, input);
    multiplyTransposed(processor_.kernels, tile.colRange(col, panel.cols), packedGradients, panel);
  }
}

void Optimiser::applyTile(size_t matrix, size_t firstRow, Matrix tile, const Lookup& lookup) const {
  for (size_t position = 0; position < lookup.tokens.size(); ++position) {
    const size_t token = lookup.tokens[position];
    if (token < firstRow || token >= firstRow + tile.rows) continue;
    addRow(tile.row(token - firstRow), lookup.gradient.row(position), tile.cols);
  }
  for (size_t row = 0; row < tile.rows; ++row) {
    processor_.kernels.adamw(parameters_.state(matrix, firstRow + row), tile.row(row), tile.cols, step_);
    // The row's gradient is spent, so it serves as the scratch.
    parameters_.requantise(matrix, firstRow + row, tile.row(row));
  }
  if (parameters_.weights(matrix).hasFiniteScales(firstRow, tile.rows)) return;
  throw Failure::stage("step " + std::to_string(stepNumber_) + " made " +
                       parameters_.architecture().matrixShape(matrix).name +
                       " non-finite; lower the learning rate and start afresh");
}

}  // namespace tritium
