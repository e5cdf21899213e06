// Reads a quantised matrix from its file into PackedWeights.
#pragma once

#include "model/source.h"
#include "packed/packed_weights.h"

namespace tritium {

// True for an artifact's encodings, with every grid that llama.cpp has.
bool isPackable(const TensorSource& tensor);

// The tensor must be packable.
void loadPacked(PackedWeights& weights, ThreadPool& pool, const TensorSource& tensor,
                const MatrixShape& shape);

}  // namespace tritium
