#include "model/ladder_weights.h"

#include "model/ladder_tensor.h"

namespace tritium {

LadderWeights::LadderWeights(Arena& arena, size_t rowCount, size_t colCount)
    : Weights(rowCount, colCount), planes_(arena.allocate<uint8_t>(rows)) {
  // Both dimensions are zero-padded to whole panels, so that the kernels have no edge cases.
  const size_t paddedRows = roundUp(rows, kPanel);
  levels_.groups = roundUp(cols, kPanel) / kLevelGroup;
  levels_.words = arena.allocate<uint32_t>(paddedRows * levels_.groups);
  levels_.scales = arena.allocate<float>(paddedRows);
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

const float* LadderWeights::transposedPanel(const Kernels& kernels, float* scratch, size_t row, size_t col,
                                            size_t count) const {
  kernels.dequantiseLevelsTransposed(scratch, levels_, row, col, count);
  return scratch;
}

void LadderWeights::dequantise(const Kernels& kernels, float* panel, size_t row, size_t col,
                               size_t count) const {
  kernels.dequantiseLevels(panel, levels_, row, col, count);
}

}  // namespace tritium
