#include "training/parameters.h"

#include "support/failure.h"

namespace tritium {
namespace {

std::vector<size_t> matrixStarts(const Architecture& architecture) {
  std::vector<size_t> starts{0};
  for (size_t index = 0; index < architecture.matrixCount(); ++index) {
    const MatrixShape shape = architecture.matrixShape(index);
    // Larger than any machine's memory, and small enough that no size in bytes overflows.
    constexpr size_t kMaxElements = size_t{1} << 56;
    starts.push_back(std::min(starts.back() + shape.rows * shape.cols, kMaxElements));
  }
  return starts;
}

}  // namespace

Parameters::Parameters(Arena& arena, Processor& processor, const Architecture& architecture, size_t gains)
    : processor_(processor),
      architecture_(architecture),
      starts_(matrixStarts(architecture)),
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
