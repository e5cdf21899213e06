#include "model/fixed_model.h"

#include <bit>

#include "model/ladder_weights.h"

namespace tritium {
namespace {

ModelSource::RowConsumer copyInto(DenseWeights& weights) {
  return [&weights](size_t first, size_t count, const float* rows) {
    weights.setRows(first, count, rows);
    return true;
  };
}

ModelSource::RowConsumer quantiseInto(TernaryWeights& weights) {
  return [&weights](size_t first, size_t count, const float* rows) {
    QuantisedRow quantised(weights.trits().planes, weights.cols);
    for (size_t row = 0; row < count; ++row) {
      quantised.fit(rows + row * weights.cols);
      weights.setRow(first + row, quantised);
    }
    return weights.hasFiniteScales(first, count);
  };
}

}  // namespace

FixedModel::FixedModel(Processor& processor, const ModelSource& source, size_t naivePlanes)
    : processor_(processor), decoder_(arena_, source.loaded()) {
  decoder_.readConstants(source);
  for (size_t index = 0; index < decoder_.architecture.matrixCount(); ++index) {
    if (naivePlanes > 0) {
      source.readMatrix(index, processor.pool,
                        quantiseInto(decoder_.addMatrix<TernaryWeights>(arena_, naivePlanes)));
    } else if (!source.widening && source.tensor(source.stored.matrixShape(index).name).holdsLevels()) {
      decoder_.addMatrix<LadderWeights>(arena_).load(processor, source, index, nullptr);
    } else {
      source.readMatrix(index, processor.pool, copyInto(decoder_.addMatrix<DenseWeights>(arena_)));
    }
  }
}

std::vector<float> FixedModel::logitsAfter(std::span<const uint32_t> tokens) {
  constexpr size_t kFewestPositions = 256;
  decoder_.checkTokens(tokens);
  // Doubling keeps the cost of starting afresh below that of feeding every token once more.
  if (!continuation_ || continuation_->capacity < tokens.size()) {
    continuation_.emplace(processor_, decoder_, std::max(kFewestPositions, std::bit_ceil(tokens.size())));
  }
  return continuation_->logitsAfter(tokens);
}

}  // namespace tritium
