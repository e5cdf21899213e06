#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tritium {

// One entry of a sparse teacher row, in its file layout.
struct Sample {
  uint32_t token;
  float weight;
};

// Returns `entries` samples that are an unbiased estimate of probabilities[vocab], for a uniform `draw`
// in [0, 1). Likely tokens keep their probability, and the rest are chosen by systematic sampling. Tokens are
// in ascending order, and unused entries are zero.
std::vector<Sample> sampleRow(std::span<const float> probabilities, size_t entries, double draw);

}  // namespace tritium
