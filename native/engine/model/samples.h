#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tritium {

// One pair of a sparse teacher window, as its file holds it.
struct Sample {
  uint32_t token;
  float weight;
};

// `entries` pairs whose mean over draws in [0, 1) is the probabilities. Likely tokens keep their own, and
// the rest are sampled systematically. Tokens ascend, and unused pairs are zeros.
std::vector<Sample> sampleRow(std::span<const float> probabilities, size_t entries, double draw);

}  // namespace tritium
