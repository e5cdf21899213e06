#include "training/student.h"

#include <algorithm>
#include <cmath>

#include "model/inference.h"
#include "model/linear.h"
#include "support/failure.h"
#include "training/export.h"
#include "training/loss.h"

namespace tritium {

Student::Student(Arena::Mode mode, Processor& processor, const Architecture& architecture,
                 const TrainingSettings& settings)
    : processor_(processor),
      arena_(mode),
      decoder_(arena_, architecture),
      parameters_(arena_, processor, decoder_, settings.planes),
      tape_(arena_, architecture, settings.seqLen, settings.recomputeActivations),
      headInput_(arena_.matrix(settings.seqLen, architecture.hidden)),
      logits_(arena_.matrix(settings.seqLen, architecture.vocab)),
      forward_(arena_, processor, decoder_, settings.seqLen),
      optimiser_(arena_, processor, parameters_, settings.adam, settings.seqLen),
      backward_(arena_, processor, decoder_, parameters_, forward_, optimiser_, settings.seqLen) {}

Student::Student(Processor& processor, const ModelSource& source, const TrainingSettings& settings)
    : Student(Arena::Mode::kAllocate, processor, source.loaded(), settings) {
  decoder_.readConstants(source);
  parameters_.load(source);
  forward_.prepare();
}

size_t Student::peakBytes(Processor& processor, const Architecture& architecture,
                          const TrainingSettings& settings) {
  const Student measured(Arena::Mode::kMeasure, processor, architecture, settings);
  // Outside the arenas: each thread's stack and its panel of rows being read, a matrix's export
  // statistics, and the names and views of each layer.
  constexpr size_t kStackBytes = size_t{1} << 20;
  constexpr size_t kLayerBytes = size_t{16} << 10;
  const size_t widest = architecture.widestInput();
  const size_t heap = processor.pool.size() * (kStackBytes + 2 * kPanel * widest * sizeof(float)) +
                      std::max(widest, architecture.vocab) * sizeof(ExportStatistics) +
                      architecture.layers * kLayerBytes;
  return measured.arena_.bytes() + scoringBytes(processor, measured.decoder_, settings.seqLen) + heap;
}

const Decoder& Student::decoder() const {
  requireWhole();
  return decoder_;
}

const Parameters& Student::parameters() const {
  requireWhole();
  return parameters_;
}

void Student::requireWhole() const {
  if (!whole_)
    throw Failure::stage("a failed update or restore left the student half changed; restore a checkpoint");
}

void Student::restore(uint64_t completedSteps, std::span<const StateRange> ranges) {
  parameters_.checkCoverage(ranges);
  whole_ = false;
  parameters_.restore(ranges);
  completedSteps_ = completedSteps;
  whole_ = true;
}

void Student::checkStep(uint64_t number, std::span<const uint32_t> tokens,
                        std::span<const float> teacher) const {
  requireWhole();
  const std::string step = "step " + std::to_string(number);
  if (number != completedSteps_ + 1) {
    throw Failure::stage(step + " is out of order; the next step is " + std::to_string(completedSteps_ + 1));
  }
  if (tokens.size() != logits_.rows || teacher.size() != logits_.rows * logits_.cols) {
    throw Failure::input(step + " has a window of the wrong size; give " + std::to_string(logits_.rows) +
                         " tokens and a teacher row for each");
  }
  decoder_.checkTokens(tokens);
}

double Student::step(uint64_t number, float lr, std::span<const uint32_t> tokens,
                     std::span<const float> teacher) {
  checkStep(number, tokens, teacher);

  const size_t layers = decoder_.architecture.layers;
  forward_.embed(tape_.stream(0), tokens);
  runLayers(0, layers);
  forward_.normalise(decoder_.finalNorm(), headInput_, tape_.stream(layers));
  linearForward(processor_, {{decoder_.head(), logits_}}, headInput_);
  const double loss = crossEntropy(processor_, logits_, teacher.data());
  if (!std::isfinite(loss)) {
    throw Failure::stage("the loss at step " + std::to_string(number) +
                         " is not finite; lower the learning rate, or rebuild the teacher cache");
  }

  whole_ = false;
  optimiser_.beginStep(number, lr);
  descend(tokens);
  completedSteps_ = number;
  whole_ = true;
  return loss;
}

void Student::runLayers(size_t first, size_t end) const {
  for (size_t layer = first; layer < end; ++layer) {
    forward_.runLayer(layer, tape_.stream(layer + 1), tape_.activations(layer), tape_.stream(layer));
  }
}

void Student::descend(std::span<const uint32_t> tokens) {
  const Architecture& architecture = decoder_.architecture;
  backward_.runHead(logits_, tape_.stream(architecture.layers));
  for (size_t layer = architecture.layers; layer-- > 0;) {
    // No layer of the segment has been updated yet, so a replay gives the first pass's bits.
    if (tape_.needsReplay(layer)) runLayers(tape_.segmentStart(layer), layer + 1);
    backward_.runLayer(layer, tape_.activations(layer), tape_.stream(layer));
  }

  // The head comes last because, when tied, its one update needs the lookup's gradient too.
  const Optimiser::Output head{architecture.headIndex(), logits_};
  const Optimiser::Lookup lookup{tokens, backward_.streamGradient()};
  if (architecture.tiedHead) {
    optimiser_.update({head}, headInput_, lookup);
  } else {
    optimiser_.update({head}, headInput_);
    optimiser_.updateEmbedding(lookup);
  }
}

}  // namespace tritium
