#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tritium {

static_assert(std::endian::native == std::endian::little, "Files hold floats in this machine's byte order");

constexpr size_t ceilDiv(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr size_t roundUp(size_t value, size_t multiple) { return ceilDiv(value, multiple) * multiple; }

inline bool allFinite(std::span<const float> values) {
  // Without an early exit the compiler vectorises this.
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t found = 0;
  for (float value : values) found |= (std::bit_cast<uint32_t>(value) & kExponent) == kExponent;
  return found == 0;
}

inline float bfloatToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float halfToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000u) << 16;
  const uint32_t magnitude = bits & 0x7fffu;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000u : 0x38000000u);
  return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
}

constexpr uint16_t kHalfInfinity = 0x7c00;

// Rounds a non-negative value to the nearest f16, ties to even.
inline uint16_t floatToHalf(float value) {
  if (!(value < 65520.0f)) return kHalfInfinity;
  if (value < 0x1p-14f) return static_cast<uint16_t>(std::nearbyint(value * 0x1p24f));
  const uint32_t rebiased = std::bit_cast<uint32_t>(value) - 0x38000000u;
  return static_cast<uint16_t>((rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13);
}

// Like floatToHalf, for either sign.
inline uint16_t floatToSignedHalf(float value) {
  return static_cast<uint16_t>(floatToHalf(std::abs(value)) | (std::signbit(value) ? 0x8000 : 0));
}

inline bool isFiniteHalf(uint16_t bits) { return (bits & kHalfInfinity) != kHalfInfinity; }

}  // namespace tritium
