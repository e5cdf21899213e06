#include "model/stored_weights.h"

#include "blocks/block_weights.h"
#include "model/ladder_weights.h"
#include "packed/packing.h"

namespace tritium {
namespace {

template <typename Form>
auto floatLoader(Form& weights, size_t index) {
  return [&weights, index](Processor& processor, const ModelSource& source) {
    source.readMatrix(index, processor.pool, [&](size_t first, size_t count, const float* rows) {
      weights.setRows(first, count, rows);
      return true;
    });
  };
}

template <typename Form>
auto levelLoader(Form& weights, size_t index) {
  return [&weights, index](Processor& processor, const ModelSource& source) {
    weights.load(processor, source, index, nullptr);
  };
}

auto packedLoader(PackedWeights& weights, size_t index) {
  return [&weights, index](Processor& processor, const ModelSource& source) {
    const MatrixShape shape = source.stored.matrixShape(index);
    loadPacked(weights, processor.pool, source.tensor(shape.name), shape);
  };
}

}  // namespace

StoredWeights::StoredWeights(Arena& arena, Decoder& decoder, const ModelSource& source, Quantised form) {
  for (size_t index = 0; index < decoder.architecture.matrixCount(); ++index) {
    const TensorSource* tensor = source.findMatrix(index);
    // Widening changes values. A missing tensor is refused on loading, since measuring memory needs none.
    const Encoding encoding = tensor && !source.widening ? tensor->encoding : Encoding::kF32;
    if (form == Quantised::kPacked && encoding != Encoding::kF32 && isPackable(*tensor)) {
      loaders_.push_back(packedLoader(decoder.addMatrix<PackedWeights>(arena), index));
      continue;
    }
    switch (encoding) {
      case Encoding::kF16:
      case Encoding::kBf16: {
        const HalfFormat format = encoding == Encoding::kF16 ? HalfFormat::kF16 : HalfFormat::kBf16;
        loaders_.push_back(floatLoader(decoder.addMatrix<HalfWeights>(arena, format), index));
        break;
      }
      case Encoding::kLadder:
      case Encoding::kLadderStart:
        loaders_.push_back(levelLoader(decoder.addMatrix<LadderWeights>(arena), index));
        break;
      case Encoding::kBlocks:
        loaders_.push_back(levelLoader(decoder.addMatrix<BlockWeights>(arena, tensor->grid), index));
        break;
      case Encoding::kF32:
      case Encoding::kSaltRows:
        loaders_.push_back(floatLoader(decoder.addMatrix<DenseWeights>(arena), index));
    }
  }
}

void StoredWeights::load(Processor& processor, const ModelSource& source) const {
  for (const auto& loader : loaders_) loader(processor, source);
}

}  // namespace tritium
