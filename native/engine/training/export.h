#pragma once

#include <span>

#include "training/parameters.h"

namespace tritium {

// Quantises the masters and writes each matrix, in canonical order, as salt rows.
ExportStatistics exportSaltRows(ThreadPool& pool, const Parameters& parameters, size_t planes,
                                std::span<const FilePosition> targets);

}  // namespace tritium
