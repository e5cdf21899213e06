// Constants of the engine's own exp. The C library's is not used, because its last bits vary by machine.
// exp(x) = 2^n * exp(r), where n = round(x / ln 2) and |r| <= ln 2 / 2 is summed as a Taylor series.
#pragma once

namespace tritium::exponential {

// Outside these bounds the result is zero or infinity, so 2^n is always a normal number.
constexpr float kMinInput = -87.0f;
constexpr float kMaxInput = 88.0f;

constexpr float kLog2E = 1.44269504088896341f;
// Adding this rounds to an integer and leaves n + 127, the exponent field of 2^n, in the low bits.
constexpr float kRounder = 0x1.8p23f + 127;
constexpr float kLn2High = 0.693359375f;
constexpr float kLn2Low = -2.12194440054690583e-4f;
// Taylor coefficients, from the highest power down.
constexpr float kSeries[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};

}  // namespace tritium::exponential
