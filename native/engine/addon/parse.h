// Validates JavaScript arguments and copies them into C++ structs. Their types are in engine/engine.ts.
#pragma once

#include "addon/argument.h"
#include "training/student.h"

namespace tritium {

FilePosition parsePosition(const Argument& position);
BlockGrid parseGrid(const Argument& grid);
ModelSource parseModel(const Argument& model);
AdamSettings parseAdam(const Argument& adam);
TrainingSettings parseSettings(const Argument& settings);
std::vector<uint32_t> parseTokens(const Argument& tokens);
Batch parseBatch(const Argument& batch);
std::vector<double> parseDraws(const Argument& draws);
size_t parseEntries(const Argument& entries);
float parseRate(const Argument& lr);
std::vector<StateRange> parseRanges(const Argument& ranges);

}  // namespace tritium
