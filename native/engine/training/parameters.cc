#include "training/parameters.h"

#include "support/failure.h"

namespace tritium {
namespace {

std::vector<size_t> matrixStarts(const Architecture& architecture, bool withMasters) {
  std::vector<size_t> starts{0};
  for (size_t index = 0; index < architecture.matrixCount(); ++index) {
    const MatrixShape shape = architecture.matrixShape(index);
    starts.push_back(
        std::min(starts.back() + (withMasters ? shape.rows * shape.cols : 0), kMaxStateElements));
  }
  return starts;
}

}  // namespace

Parameters::Parameters(Arena& arena, Processor& processor, const Architecture& architecture, bool withMasters,
                       size_t gains)
    : processor_(processor),
      architecture_(architecture),
      starts_(matrixStarts(architecture, withMasters)),
      state_(arena, processor.pool, starts_.back() + gains) {}

void Parameters::restore(std::span<const StateRange> ranges) {
  const auto refuse = [](const std::string& name) {
    throw Failure::input("the checkpoint's " + name +
                         " holds values too large to quantise; use an earlier checkpoint");
  };
  state_.restore(ranges);
  for (size_t matrix = 0; matrix < architecture_.matrixCount(); ++matrix) {
    const MatrixShape shape = architecture_.matrixShape(matrix);
    processor_.pool.runRanges(shape.rows, kPanel, [&](size_t first, size_t count, size_t) {
      if (!requantiseRows(matrix, first, count)) refuse(shape.name);
    });
  }
  if (!recomputeNorms()) refuse("array of norm gains");
}

}  // namespace tritium
