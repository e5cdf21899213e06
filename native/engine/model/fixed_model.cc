#include "model/fixed_model.h"

#include <bit>

#include "model/stored_weights.h"

namespace tritium {
namespace {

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
  decoder_.readVectors(source);
  if (naivePlanes == 0) {
    StoredWeights(arena_, decoder_, source, StoredWeights::Quantised::kPacked).load(processor, source);
    return;
  }
  for (size_t index = 0; index < decoder_.architecture.matrixCount(); ++index) {
    source.readMatrix(index, processor.pool,
                      quantiseInto(decoder_.addMatrix<TernaryWeights>(arena_, naivePlanes)));
  }
}

std::vector<float> FixedModel::logitsAfter(std::span<const uint32_t> tokens) {
  constexpr size_t kMinCachePositions = 256;
  decoder_.checkTokens(tokens);
  if (!incremental_ || incremental_->capacity < tokens.size()) {
    auto larger = std::make_unique<IncrementalDecoder>(
        processor_, decoder_, std::max(kMinCachePositions, std::bit_ceil(tokens.size())));
    if (incremental_) larger->copyCache(*incremental_);
    incremental_ = std::move(larger);
  }
  return incremental_->logitsAfter(tokens);
}

}  // namespace tritium
