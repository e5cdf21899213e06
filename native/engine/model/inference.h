// Passes that keep no activations: scoring, and the teacher's probabilities.
#pragma once

#include <span>

#include "kernels/processor.h"
#include "model/decoder.h"
#include "support/file.h"

namespace tritium {

// The negative log likelihood of tokens 1.. of one window.
double scoreWindow(Processor& processor, const Decoder& decoder, std::span<const uint32_t> tokens);

// The memory that scoreWindow takes while it runs.
size_t scoringBytes(Processor& processor, const Decoder& decoder, size_t length);

// `tokens` holds whole windows of `length`. Writes [tokens x vocab] next-token probabilities.
void writeProbabilities(Processor& processor, const Decoder& decoder, std::span<const uint32_t> tokens,
                        size_t length, const FilePosition& target);

}  // namespace tritium
