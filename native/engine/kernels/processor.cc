#include "kernels/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "support/failure.h"

namespace tritium {
namespace {

#if defined(__x86_64__)
// Not every compiler's __builtin_cpu_supports knows this feature.
bool hasF16c() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}
#endif

const Kernels& findKernels(const std::string& name) {
  for (const Kernels* kernels : availableKernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw Failure::input("this processor has no instruction set \"" + name + "\"; choose one that it has");
}

}  // namespace

std::vector<const Kernels*> availableKernels() {
  std::vector<const Kernels*> tables;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && hasF16c();
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f");
  if (avx512 && __builtin_cpu_supports("avx512vnni")) tables.push_back(&kAvx512VnniKernels);
  if (avx512) tables.push_back(&kAvx512Kernels);
  if (avx2) tables.push_back(&kAvx2Kernels);
#endif
  tables.push_back(&kPortableKernels);
  tables.push_back(&kReferenceKernels);
  return tables;
}

Processor::Processor(const std::string& instructionSet, size_t threads)
    : kernels(findKernels(instructionSet)), pool(threads) {}

}  // namespace tritium
