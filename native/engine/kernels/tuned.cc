// The vectorised kernel table, compiled once for each instruction set; see engine.gyp.
#include "kernels/tuned_activations.h"
#include "kernels/tuned_blocks.h"
#include "kernels/tuned_ladder.h"
#include "kernels/tuned_matmul.h"
#include "kernels/tuned_matmul_int8.h"
#include "kernels/tuned_packed.h"
#include "kernels/tuned_ternary.h"

namespace tritium {
namespace {

constexpr Kernels makeKernels(const char* name) {
  return {
      .name = name,
      .matmul = matmul,
      .quantiseTile = quantiseTile,
      .matmulInt8 = matmulInt8,
      .dequantise = dequantise,
      .dequantiseTransposed = dequantiseTransposed,
      .requantise = requantise,
      .dequantiseLevels = dequantiseLevels,
      .dequantiseLevelsTransposed = dequantiseLevelsTransposed,
      .quantiseLevels = quantiseLevels,
      .levelsBackward = levelsBackward,
      .multiplyPacked = multiplyPacked,
      .expandPacked = expandPacked,
      .widenHalves = widenHalves,
      .roundToCodes = roundToCodes,
      .groupSums = groupSums,
      .tryGroup = tryGroup,
      .adamw = adamw,
      .sum = sum,
      .dot = dot,
      .maxValue = maxValue,
      .softmax = softmax,
      .swiglu = swiglu,
      .swigluBackward = swigluBackward,
  };
}

}  // namespace

// constinit, because no code from this file may run before the CPU's features have been checked.
#if defined(TRITIUM_VNNI)
constinit const Kernels kAvx512VnniKernels = makeKernels("avx512-vnni");
#elif defined(TRITIUM_AVX512)
constinit const Kernels kAvx512Kernels = makeKernels("avx512");
#elif defined(TRITIUM_AVX2)
constinit const Kernels kAvx2Kernels = makeKernels("avx2");
#else
constinit const Kernels kPortableKernels = makeKernels("portable");
#endif

}  // namespace tritium
