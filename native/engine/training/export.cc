#include "training/export.h"

#include <algorithm>
#include <cmath>

#include "model/salt_rows.h"
#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// Rounds the scales to f16, and throws if one is not finite, which also catches non-finite masters. A scale
// below 2^-25, as an unused token's row may have, rounds to zero and is not an error.
QuantisedRow::Scales roundScales(const QuantisedRow& quantised, const std::string& tensor, size_t row) {
  QuantisedRow::Scales rounded{};
  for (size_t plane = 0; plane < quantised.planes(); ++plane) {
    rounded[plane] = halfToFloat(floatToHalf(quantised.scales()[plane]));
    if (std::isfinite(rounded[plane])) continue;
    throw Failure::stage("cannot export " + tensor + ": the scale of row " + std::to_string(row) +
                         ", plane " + std::to_string(plane) +
                         " is too large for f16; train at a lower learning rate");
  }
  return rounded;
}

ExportStatistics measureRow(const QuantisedRow& quantised, const QuantisedRow::Scales& rounded) {
  ExportStatistics row{.reconstructionElementCount = quantised.cols()};
  for (size_t plane = 0; plane < quantised.planes(); ++plane) {
    const double error = double{rounded[plane]} - quantised.scales()[plane];
    row.scaleMaxAbsError = std::max(row.scaleMaxAbsError, std::abs(error));
  }
  for (size_t col = 0; col < quantised.cols(); ++col) {
    const double delta = double{quantised.weight(col, rounded)} - quantised.weight(col, quantised.scales());
    row.reconstructionMaxAbsDelta = std::max(row.reconstructionMaxAbsDelta, std::abs(delta));
    row.reconstructionSquaredErrorSum += delta * delta;
  }
  return row;
}

void include(ExportStatistics& total, const ExportStatistics& row) {
  total.scaleMaxAbsError = std::max(total.scaleMaxAbsError, row.scaleMaxAbsError);
  total.reconstructionMaxAbsDelta = std::max(total.reconstructionMaxAbsDelta, row.reconstructionMaxAbsDelta);
  total.reconstructionSquaredErrorSum += row.reconstructionSquaredErrorSum;
  total.reconstructionElementCount += row.reconstructionElementCount;
}

// Returns each row's statistics, so that they can be summed in file order regardless of threading.
std::vector<ExportStatistics> exportMatrix(ThreadPool& pool, const Parameters& parameters, size_t planes,
                                           size_t matrix, const FilePosition& target) {
  const MatrixShape shape = parameters.architecture().matrixShape(matrix);
  const float* masters = parameters.state().at(parameters.start(matrix)).masters;
  const size_t rowBytes = saltRowBytes(planes, shape.cols);
  const File file(target, File::Access::kWrite, "tensor " + shape.name);
  std::vector<ExportStatistics> rows(shape.rows);

  pool.runRanges(shape.rows, kPanel, [&](size_t first, size_t count, size_t) {
    QuantisedRow quantised(planes, shape.cols);
    std::vector<uint8_t> bytes(count * rowBytes);
    for (size_t row = first; row < first + count; ++row) {
      quantised.fit(masters + row * shape.cols);
      rows[row] = measureRow(quantised, roundScales(quantised, shape.name, row));
      encodeSaltRow(&bytes[(row - first) * rowBytes], quantised);
    }
    file.write(first * rowBytes, bytes.data(), bytes.size());
  });
  return rows;
}

}  // namespace

ExportStatistics exportSaltRows(ThreadPool& pool, const Parameters& parameters, size_t planes,
                                std::span<const FilePosition> targets) {
  const size_t matrices = parameters.architecture().matrixCount();
  if (targets.size() != matrices) {
    throw Failure::input("export was given " + std::to_string(targets.size()) + " targets for " +
                         std::to_string(matrices) + " matrices; give one for each");
  }
  ExportStatistics total;
  for (size_t matrix = 0; matrix < matrices; ++matrix) {
    for (const ExportStatistics& row : exportMatrix(pool, parameters, planes, matrix, targets[matrix])) {
      include(total, row);
    }
  }
  return total;
}

}  // namespace tritium
