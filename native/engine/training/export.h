#pragma once

#include <span>

#include "training/parameters.h"

namespace tritium {

// What rounding the scales to f16 cost.
struct ExportStatistics {
  double scaleMaxAbsError = 0;
  double reconstructionMaxAbsDelta = 0;
  double reconstructionSquaredErrorSum = 0;
  size_t reconstructionElementCount = 0;
};

// Quantises the masters afresh and writes each matrix, in canonical order, as salt rows.
ExportStatistics exportPlanes(ThreadPool& pool, const Parameters& parameters,
                              std::span<const FilePosition> targets);

}  // namespace tritium
