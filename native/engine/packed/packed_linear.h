// What a linear layer does differently with packed weights.
#pragma once

#include <span>

#include "model/linear.h"

namespace tritium {

// Computes the outputs for one token's input[cols], without expanding any weights in memory.
// Returns false, having done nothing, unless all the weights are packed.
bool multiplyOneToken(Processor& processor, std::span<const LinearOutput> outputs, const float* input);

// Moves the outputs of packed weights from the order of their slots to that of their rows.
void restoreRowOrder(Processor& processor, std::span<const LinearOutput> outputs);

}  // namespace tritium
