// Compiled once for each instruction set; see engine.gyp.
#include "kernels/tuned_levels.h"
#include "kernels/tuned_product.h"
#include "kernels/tuned_rows.h"
#include "kernels/tuned_squares.h"
#include "kernels/tuned_weights.h"

namespace tritium {
namespace {

constexpr Kernels tableNamed(const char* name) {
  return {
      .name = name,
      .multiply = multiply,
      .roundSquare = roundSquare,
      .multiplySquares = multiplySquares,
      .expand = expand,
      .expandTransposed = expandTransposed,
      .requantise = requantise,
      .expandLevels = expandLevels,
      .expandLevelsTransposed = expandLevelsTransposed,
      .roundLevels = roundLevels,
      .levelGradient = levelGradient,
      .adamw = adamw,
      .sum = sum,
      .dot = dot,
      .largest = largest,
      .softmax = softmax,
      .swiglu = swiglu,
      .swigluBackward = swigluBackward,
  };
}

}  // namespace

// constinit, since no code of this file may run before the processor has been asked.
#if defined(TRITIUM_VNNI)
constinit const Kernels kAvx512VnniKernels = tableNamed("avx512-vnni");
#elif defined(TRITIUM_AVX512)
constinit const Kernels kAvx512Kernels = tableNamed("avx512");
#elif defined(TRITIUM_AVX2)
constinit const Kernels kAvx2Kernels = tableNamed("avx2");
#else
constinit const Kernels kPortableKernels = tableNamed("portable");
#endif

}  // namespace tritium
