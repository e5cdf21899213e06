#include "training/norm_gains.h"

#include <algorithm>

#include "support/numbers.h"

namespace tritium {

NormGains::NormGains(Arena& arena, Processor& processor, const Decoder& decoder, const State& state,
                     size_t start)
    : processor_(processor),
      decoder_(decoder),
      state_(state),
      start_(start),
      count_(count(decoder.architecture)),
      sources_(arena.allocate<float>(count_)),
      weightGradients_(arena.allocate<float>(count_)) {}

void NormGains::load() {
  for (size_t norm = 0; norm < decoder_.architecture.residualNormCount(); ++norm) {
    std::ranges::copy(decoder_.residualNorm(norm).weights, sources_ + norm * decoder_.architecture.hidden);
  }
  std::fill_n(state_.at(start_).masters, count_, 1.0f);
}

void NormGains::accumulateGradient(size_t norm, Matrix outputGradient, Matrix input, OutputMode mode) {
  std::vector<float> inverses(input.rows);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    inverses[token] = decoder_.residualNorm(norm).inverseRms(processor_.kernels, input.row(token));
  });
  // Threads split the columns, so that each sum adds the tokens in order.
  constexpr size_t kTaskColumns = 64;
  processor_.pool.runRanges(input.cols, kTaskColumns, [&](size_t first, size_t count, size_t) {
    float* totals = weightGradients_ + norm * input.cols + first;
    if (mode == OutputMode::kOverwrite) std::fill_n(totals, count, 0.0f);
    for (size_t token = 0; token < input.rows; ++token) {
      const float* gradient = outputGradient.row(token) + first;
      const float* values = input.row(token) + first;
      const float inverse = inverses[token];
      for (size_t i = 0; i < count; ++i) totals[i] += gradient[i] * (values[i] * inverse);
    }
  });
}

double NormGains::squaredGradient() const {
  double total = 0;
  for (size_t i = 0; i < count_; ++i) {
    const double gradient = sources_[i] * weightGradients_[i];
    total += gradient * gradient;
  }
  return total;
}

bool NormGains::update(float clip, const AdamStep& step) {
  for (size_t i = 0; i < count_; ++i) weightGradients_[i] *= sources_[i];
  clipAndStep(processor_.kernels, state_.at(start_), {weightGradients_, count_}, clip, step);
  return recompute();
}

bool NormGains::recompute() {
  const float* source = sources_;
  const float* gain = state_.at(start_).masters;
  for (size_t norm = 0; norm < decoder_.architecture.residualNormCount(); ++norm) {
    const std::span<float> weights = decoder_.residualNorm(norm).weights;
    for (float& weight : weights) weight = *source++ * *gain++;
    if (!allFinite(weights)) return false;
  }
  return true;
}

void NormGains::exportTo(std::span<const FilePosition> targets) const {
  for (size_t norm = 0; norm < targets.size(); ++norm) {
    const std::span<const float> weights = decoder_.residualNorm(norm).weights;
    File(targets[norm], File::Access::kWrite, "a trained norm")
        .write(0, weights.data(), weights.size_bytes());
  }
}

}  // namespace tritium
