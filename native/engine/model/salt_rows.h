// The artifact's tensor type 169. A row is "TSLT", u8 version, u8 planes and u32 cols, then each plane's
// blocks. A block holds 256 codes of two bits (trit + 1) and an f16 scale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "model/quantiser.h"

namespace tritium {

size_t saltRowBytes(size_t planes, size_t cols);

// Writes saltRowBytes() bytes. Scales are rounded to f16.
void encodeSaltRow(uint8_t* bytes, const QuantisedRow& row);

// Decodes one row into weights[cols]. Returns a description of the problem if the row is invalid.
std::optional<std::string> decodeSaltRow(std::span<float> weights, const uint8_t* bytes, size_t planes);

}  // namespace tritium
