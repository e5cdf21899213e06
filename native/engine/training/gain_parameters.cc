#include "training/gain_parameters.h"

#include "support/failure.h"

namespace tritium {

GainParameters::GainParameters(Arena& arena, Processor& processor, const Decoder& decoder, bool withMasters,
                               size_t gains, float gainRate)
    : Parameters(arena, processor, decoder.architecture, withMasters,
                 gains + NormGains::count(decoder.architecture)),
      startScales_(arena.allocate<float>(gains)),
      gainGradients_(arena.allocate<float>(gains)),
      gains_(gains),
      gainRate_(gainRate),
      norms_(arena, processor, decoder, state(), start(architecture().matrixCount()) + gains) {}

void GainParameters::resetGains() {
  std::fill_n(gainState(0).masters, gains_, 1.0f);
  norms_.load();
}

AdamStep GainParameters::gainStep(const Update& update) const {
  return update.adam.withoutDecay().at(update.step, update.lr * gainRate_);
}

void GainParameters::updateGains(size_t first, size_t count, const Update& update) {
  clipAndStep(processor_.kernels, gainState(first), {gainGradients_ + first, count}, update.clip,
              gainStep(update));
}

double GainParameters::squaredGainGradient() const {
  double total = norms_.squaredGradient();
  for (double gradient : std::span(gainGradients_, gains_)) total += gradient * gradient;
  return total;
}

ExportStatistics GainParameters::exportTo(std::span<const FilePosition> targets) const {
  const size_t matrices = architecture().matrixCount();
  const size_t norms = architecture().residualNormCount();
  if (targets.size() != matrices + norms) {
    throw Failure::input("export was given " + std::to_string(targets.size()) + " targets for " +
                         std::to_string(matrices) + " matrices and " + std::to_string(norms) +
                         " norms; give one for each");
  }
  ExportStatistics statistics;
  for (size_t matrix = 0; matrix < matrices; ++matrix) {
    writeMatrix(matrix, targets[matrix]);
    const MatrixShape shape = architecture().matrixShape(matrix);
    statistics.reconstructionElementCount += shape.rows * shape.cols;
  }
  norms_.exportTo(targets.last(norms));
  return statistics;
}

}  // namespace tritium
