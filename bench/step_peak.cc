// Prints, as JSON, the peak FLOP/s that argv[1] threads reach with operands that never leave
// registers. Build it with -O2 -march=native -ffp-contract=fast -pthread.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

// Enough chains to hide the latency, and few enough for the registers.
#if defined(__AVX512F__)
constexpr int kWidth = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kWidth = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kWidth = 4, kChains = 24;
#else
constexpr int kWidth = 4, kChains = 12;
#endif
constexpr int kRounds = 4'000'000;
constexpr int kTries = 15;

using Floats = float __attribute__((vector_size(kWidth * sizeof(float))));

// Volatile, so that the compiler can neither precompute the sums nor drop them.
thread_local volatile float opaque = 0.5f;

template <typename Step>
void runChains(Step step) {
  const Floats factor = Floats{} + opaque;
  Floats sums[kChains];
  for (Floats& sum : sums) sum = Floats{} + opaque;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Floats& sum : sums) sum = step(sum, factor);
  }
  Floats total{};
  for (const Floats& sum : sums) total += sum;
  for (int lane = 0; lane < kWidth; ++lane) opaque = total[lane];
}

template <typename Step>
double measurePeak(int threads, int flopsPerLane, Step step) {
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; ++thread) running.emplace_back([=] { runChains(step); });
    for (std::thread& thread : running) thread.join();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, 1.0 * threads * kRounds * kChains * kWidth * flopsPerLane / taken.count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 1;
  std::printf("{\"f32\": %.0f", measurePeak(threads, 2, [](Floats sum, Floats x) { return sum * x + x; }));
#if defined(__AVX512VNNI__)
  // In assembly, since GCC copies each sum on its way into and out of the intrinsic.
  const auto dot = [](Floats sum, Floats x) {
    asm("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x));
    return sum;
  };
  std::printf(", \"int8\": %.0f", measurePeak(threads, 8, dot));
#endif
  std::printf("}\n");
}
