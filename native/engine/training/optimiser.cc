#include "training/optimiser.h"

#include <algorithm>
#include <numeric>

#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {

constexpr size_t kTileRows = WeightGradients::kTileRows;

Optimiser::Optimiser(Arena& arena, Processor& processor, Parameters& parameters, size_t tokens, bool fused,
                     Compute compute)
    : processor_(processor),
      parameters_(parameters),
      fused_(fused),
      storesGradient_(!fused && parameters.hasMasters()),
      weightGradients_(arena, processor, tokens, parameters.architecture().widestInput(), compute) {
  const Architecture& architecture = parameters.architecture();
  size_t tiles = 0;
  for (size_t index = 0; index < architecture.matrixCount(); ++index) {
    const auto [name, rows, cols] = architecture.matrixShape(index);
    matrices_.push_back(
        {{storesGradient_ ? arena.allocate<float>(rows * cols) : nullptr, rows, cols, cols}, tiles});
    tiles += ceilDiv(rows, kTileRows);
  }
  if (!fused) squaredNorms_.resize(tiles);
  while (!storesGradient_ && scratch_.size() < processor.pool.size()) {
    scratch_.push_back(arena.matrix(kTileRows, architecture.widestInput()));
  }
}

void Optimiser::beginWindow(const Update& update, bool first, bool last) {
  update_ = update;
  mode_ = first ? OutputMode::kOverwrite : OutputMode::kAccumulate;
  lastWindow_ = last;
}

void Optimiser::onNormGradient(size_t norm, Matrix outputGradient, Matrix input) {
  parameters_.onNormGradient(norm, outputGradient, input, mode_);
}

void Optimiser::onHeadAndEmbeddingGradients(Matrix logitGradient, Matrix headInput, const Lookup& lookup) {
  const Architecture& architecture = parameters_.architecture();
  computeGradients({{architecture.headIndex(), logitGradient}}, headInput,
                   architecture.tiedHead ? lookup : Lookup{});
  if (architecture.tiedHead) return;
  processor_.pool.runRanges(architecture.vocab, kTileRows, [&](size_t first, size_t count, size_t thread) {
    const Matrix tile = gradientTile(Architecture::kEmbedding, first, thread);
    if (tileMode() == OutputMode::kOverwrite) {
      for (size_t row = 0; row < count; ++row) std::fill_n(tile.row(row), tile.cols, 0.0f);
    }
    finishTile(Architecture::kEmbedding, first, tile, lookup);
  });
}

void Optimiser::computeGradients(std::initializer_list<Output> outputs, Matrix input, const Lookup& lookup) {
  const auto tileCount = [](const Output& output) { return ceilDiv(output.gradient.cols, kTileRows); };
  size_t tiles = 0;
  for (const Output& output : outputs) tiles += tileCount(output);

  weightGradients_.setInput(input);
  processor_.pool.run(tiles, [&](size_t index, size_t thread) {
    const Output* output = outputs.begin();
    for (; index >= tileCount(*output); ++output) index -= tileCount(*output);

    const size_t first = index * kTileRows;
    const Matrix tile = gradientTile(output->matrix, first, thread);
    weightGradients_.compute(tile, output->gradient.colRange(first, tile.rows), tileMode(), thread);
    finishTile(output->matrix, first, tile, lookup);
  });
}

Matrix Optimiser::gradientTile(size_t matrix, size_t firstRow, size_t thread) const {
  const Matrix& whole = matrices_[matrix].gradient;
  const size_t count = std::min(kTileRows, whole.rows - firstRow);
  return storesGradient_ ? whole.rowRange(firstRow, count)
                         : scratch_[thread].rowRange(0, count).colRange(0, whole.cols);
}

void Optimiser::finishTile(size_t matrix, size_t firstRow, Matrix tile, const Lookup& lookup) {
  for (size_t position = 0; position < lookup.tokens.size(); ++position) {
    const size_t token = lookup.tokens[position];
    if (token < firstRow || token >= firstRow + tile.rows) continue;
    addRow(tile.row(token - firstRow), lookup.gradient.row(position), tile.cols);
  }
  if (storesGradient_ && !lastWindow_) return;
  parameters_.quantiserBackward(matrix, firstRow, tile, storesGradient_ ? OutputMode::kOverwrite : mode_);
  if (fused_) return applyTile(matrix, firstRow, tile);
  if (!storesGradient_) return;

  double total = 0;
  for (size_t row = 0; row < tile.rows; ++row)
    total += processor_.kernels.dot(tile.row(row), tile.row(row), tile.cols);
  squaredNorms_[matrices_[matrix].firstTile + firstRow / kTileRows] = total;
}

double Optimiser::gradientNorm() const {
  return std::sqrt(
      std::accumulate(squaredNorms_.begin(), squaredNorms_.end(), parameters_.squaredGainGradient()));
}

void Optimiser::finishStep(float clip) {
  update_.clip = clip;
  processor_.pool.run(squaredNorms_.size(), [&](size_t tile, size_t thread) {
    const size_t matrix =
        std::ranges::upper_bound(matrices_, tile, {}, &Entry::firstTile) - matrices_.begin() - 1;
    const size_t firstRow = (tile - matrices_[matrix].firstTile) * kTileRows;
    applyTile(matrix, firstRow, gradientTile(matrix, firstRow, thread));
  });
  if (!parameters_.updateNorms(update_)) failUpdate("a norm");
}

void Optimiser::applyTile(size_t matrix, size_t firstRow, Matrix tile) {
  if (parameters_.updateRows(matrix, firstRow, tile, update_)) return;
  failUpdate(parameters_.architecture().matrixShape(matrix).name);
}

void Optimiser::failUpdate(const std::string& name) const {
  throw Failure::stage("step " + std::to_string(update_.step) + " made " + name +
                       " non-finite; lower the learning rate and start again");
}

}  // namespace tritium
