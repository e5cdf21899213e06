#include "model/ladder_weights.h"

#include "model/ladder_tensor.h"

namespace tritium {

LadderWeights::LadderWeights(Arena& arena, size_t rowCount, size_t colCount)
    : LevelWeights(arena, rowCount, colCount), planes_(arena.allocate<uint8_t>(rows)) {
  levels_.scales = arena.allocate<float>(roundUp(rows, kPanel));
}

void LadderWeights::load(Processor& processor, const ModelSource& source, size_t index, float* masters) {
  const MatrixShape shape = source.stored.matrixShape(index);
  const LadderReader reader(source.tensor(shape.name), shape);
  processor.pool.runRanges(rows, kPanel, [&](size_t first, size_t count, size_t) {
    std::vector<float> scratch(cols);
    for (size_t row = first; row < first + count; ++row) {
      float* values = masters == nullptr ? scratch.data() : masters + row * cols;
      reader.readMasters(values, row);
      planes_[row] = static_cast<uint8_t>(reader.planes(row));
      levels_.scales[row] = reader.scale(row);
      setLevels(processor.kernels, row, values);
    }
  });
}

}  // namespace tritium
