#include "model/fixed_model.h"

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
    : decoder_(arena_, source.loaded()) {
  decoder_.readConstants(source);
  for (size_t index = 0; index < decoder_.architecture.matrixCount(); ++index) {
    source.readMatrix(index, processor.pool,
                      naivePlanes == 0
                          ? copyInto(decoder_.addMatrix<DenseWeights>(arena_))
                          : quantiseInto(decoder_.addMatrix<TernaryWeights>(arena_, naivePlanes)));
  }
}

}  // namespace tritium
