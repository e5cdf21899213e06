#include "model/source.h"

#include <algorithm>

#include "blocks/block_file.h"
#include "model/ladder_tensor.h"
#include "model/salt_rows.h"
#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

class TensorReader {
 public:
  TensorReader(const ModelSource& model, const MatrixShape& shape)
      : source_(model.tensor(shape.name)),
        file_(source_.position, File::Access::kRead, "tensor " + shape.name),
        cols_(shape.cols) {
    if (source_.isLadder()) ladder_.emplace(source_, shape);
    if (source_.encoding == Encoding::kBlocks) blocks_.emplace(source_, shape);
  }

  const File& file() const { return file_; }

  // Reads target[count x cols], starting at row `first`.
  void read(float* target, size_t first, size_t count) const {
    const std::span<float> values(target, count * cols_);
    if (source_.encoding == Encoding::kF32) {
      file_.read(first * cols_ * sizeof(float), target, values.size_bytes());
    } else if (source_.encoding == Encoding::kSaltRows) {
      readSaltRows(values, first, count);
    } else if (blocks_) {
      blocks_->readWeights(target, first, count);
    } else if (ladder_) {
      for (size_t row = 0; row < count; ++row) ladder_->readWeights(target + row * cols_, first + row);
    } else {
      readHalves(values, first);
    }
    for (size_t row = 0; row < count; ++row) {
      if (!allFinite(values.subspan(row * cols_, cols_))) refuseRow(first + row, "holds a non-finite value");
    }
  }

 private:
  void readHalves(std::span<float> values, size_t first) const {
    std::vector<uint16_t> halves(values.size());
    file_.read(first * cols_ * sizeof(uint16_t), halves.data(), halves.size() * sizeof(uint16_t));
    if (source_.encoding == Encoding::kF16) {
      for (size_t i = 0; i < halves.size(); ++i) values[i] = halfToFloat(halves[i]);
    } else {
      for (size_t i = 0; i < halves.size(); ++i) values[i] = bfloatToFloat(halves[i]);
    }
  }

  void readSaltRows(std::span<float> values, size_t first, size_t count) const {
    const size_t rowBytes = saltRowBytes(source_.planes, cols_);
    std::vector<uint8_t> bytes(count * rowBytes);
    file_.read(first * rowBytes, bytes.data(), bytes.size());
    SaltRow stored(source_.planes, cols_);
    for (size_t row = 0; row < count; ++row) {
      if (const auto problem = stored.decode(&bytes[row * rowBytes])) refuseRow(first + row, *problem);
      stored.copyWeights(&values[row * cols_]);
    }
  }

  [[noreturn]] void refuseRow(size_t row, const std::string& problem) const {
    file_.refuse("row " + std::to_string(row) + " " + problem);
  }

  const TensorSource& source_;
  File file_;
  size_t cols_;
  std::optional<LadderReader> ladder_;
  std::optional<BlockFile> blocks_;
};

// Widens `gate` or `up`: each row is a copy of its source unit's row.
void readCopiedRows(float* target, const TensorReader& reader, std::span<const uint32_t> sources,
                    size_t cols) {
  for (size_t row = 0; row < sources.size(); ++row) reader.read(target + row * cols, sources[row], 1);
}

// Widens `down`: each unit's column is split among its copies.
void readSharedColumns(float* target, const TensorReader& reader, const Widening& widening, size_t storedCols,
                       size_t first, size_t count) {
  std::vector<float> stored(storedCols);
  for (size_t row = first; row < first + count; ++row) {
    reader.read(stored.data(), row, 1);
    for (size_t unit = 0; unit < widening.shares.size(); ++unit) {
      *target++ = stored[widening.sourceIndices[unit]] * widening.shares[unit];
    }
  }
}

}  // namespace

Architecture ModelSource::loaded() const {
  Architecture architecture = stored;
  if (widening) architecture.intermediate = widening->sourceIndices.size();
  return architecture;
}

const TensorSource& ModelSource::tensor(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found != tensors.end()) return found->second;
  throw Failure::input("the model lacks tensor " + name + "; use weights that match its config");
}

const TensorSource* ModelSource::findMatrix(size_t index) const {
  const auto found = tensors.find(stored.matrixShape(index).name);
  return found == tensors.end() ? nullptr : &found->second;
}

void ModelSource::readVector(const std::string& name, std::span<float> target) const {
  TensorReader(*this, {name, 1, target.size()}).read(target.data(), 0, 1);
}

void ModelSource::readMatrix(size_t index, ThreadPool& pool, const RowConsumer& consume) const {
  const MatrixShape shape = loaded().matrixShape(index);
  const Projection projection = stored.projectionAt(index);
  const TensorReader reader(*this, stored.matrixShape(index));
  std::vector<std::vector<float>> buffers(pool.size());

  pool.runRanges(shape.rows, kPanel, [&](size_t first, size_t count, size_t thread) {
    buffers[thread].resize(count * shape.cols);
    float* rows = buffers[thread].data();
    if (widening && (projection == kGate || projection == kUp)) {
      readCopiedRows(rows, reader, std::span(widening->sourceIndices).subspan(first, count), shape.cols);
    } else if (widening && projection == kDown) {
      readSharedColumns(rows, reader, *widening, stored.intermediate, first, count);
    } else {
      reader.read(rows, first, count);
    }
    if (!consume(first, count, rows)) reader.file().refuse("holds values too large to quantise");
  });
}

}  // namespace tritium
