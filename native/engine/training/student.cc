#include "training/student.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/failure.h"
#include "training/absmean_parameters.h"
#include "training/block_parameters.h"
#include "training/ladder_parameters.h"

namespace tritium {
namespace {

std::unique_ptr<Parameters> makeParameters(Arena& arena, Processor& processor, Decoder& decoder,
                                           const ModelSource& source, const QuantiserSettings& quantiser) {
  if (quantiser.kind == QuantiserSettings::Kind::kBlocks) {
    return std::make_unique<BlockParameters>(arena, processor, decoder, source, quantiser.gainRate,
                                             quantiser.trainsCodes);
  }
  if (quantiser.kind == QuantiserSettings::Kind::kLadder) {
    return std::make_unique<LadderParameters>(arena, processor, decoder, quantiser.gainRate);
  }
  return std::make_unique<AbsmeanParameters>(arena, processor, decoder, quantiser.planes);
}

void requireFinite(double value, const std::string& name, uint64_t step) {
  if (std::isfinite(value)) return;
  throw Failure::stage("the " + name + " at step " + std::to_string(step) +
                       " is not finite; lower the learning rate, or rebuild the teacher cache");
}

}  // namespace

Student::Student(Arena::Mode mode, Processor& processor, const ModelSource& source,
                 const TrainingSettings& settings)
    : settings_(settings),
      arena_(mode),
      decoder_(arena_, source.loaded()),
      parameters_(makeParameters(arena_, processor, decoder_, source, settings.quantiser)),
      teacher_(arena_, processor, settings.teacher, settings.seqLen, source.stored.vocab),
      optimiser_(arena_, processor, *parameters_, settings.seqLen,
                 settings.windowsPerStep == 1 && !settings.clipNorm, settings.compute),
      pass_(arena_, processor, decoder_, optimiser_, settings.seqLen, settings.recomputeActivations,
            settings.compute) {}

Student::Student(Processor& processor, const ModelSource& source, const TrainingSettings& settings)
    : Student(Arena::Mode::kAllocate, processor, source, settings) {
  decoder_.readVectors(source);
  parameters_->load(source);
  teacher_.load();
  pass_.prepare();
}

size_t Student::peakBytes(Processor& processor, const ModelSource& source, const TrainingSettings& settings) {
  const Student measured(Arena::Mode::kMeasure, processor, source, settings);
  const Architecture& architecture = measured.decoder_.architecture;
  // Memory outside the arenas: each thread's stack and read buffer, a matrix's export statistics or row
  // offsets, one squared norm per tile, and each layer's names and views.
  constexpr size_t kStackBytes = size_t{1} << 20;
  constexpr size_t kLayerBytes = size_t{16} << 10;
  const Architecture teacher = settings.teacher.model ? settings.teacher.model->loaded() : architecture;
  const size_t widest = std::max(architecture.widestInput(), teacher.widestInput());
  const size_t heap = processor.pool.size() * (kStackBytes + 2 * kPanel * widest * sizeof(float)) +
                      std::max(widest, architecture.vocab) * sizeof(ExportStatistics) +
                      architecture.matrixRows() / WeightGradients::kTileRows * sizeof(double) +
                      (architecture.layers + teacher.layers) * kLayerBytes;
  return measured.arena_.bytes() + scoringBytes(processor, measured.decoder_, settings.seqLen) + heap;
}

const Decoder& Student::decoder() const {
  requireConsistent();
  return decoder_;
}

const Parameters& Student::parameters() const {
  requireConsistent();
  return *parameters_;
}

void Student::requireConsistent() const {
  if (!consistent_)
    throw Failure::stage("a failed update or restore left the student partly updated; restore a checkpoint");
}

void Student::restore(uint64_t completedSteps, std::span<const StateRange> ranges) {
  parameters_->state().checkCoverage(ranges);
  consistent_ = false;
  losses_.clear();
  parameters_->restore(ranges);
  completedSteps_ = completedSteps;
  consistent_ = true;
}

void Student::checkWindow(const Window& window, size_t index) const {
  requireConsistent();
  const std::string step = "step " + std::to_string(window.step);
  if (window.step != completedSteps_ + 1) {
    throw Failure::stage(step + " is out of order; the next step is " + std::to_string(completedSteps_ + 1));
  }
  if (index != 0 && index != losses_.size()) {
    throw Failure::stage(step + " was given its windows out of order; begin it again from the first");
  }
  if (window.tokens.size() != settings_.seqLen) {
    throw Failure::input(step + " has a window of the wrong size; give " + std::to_string(settings_.seqLen) +
                         " tokens");
  }
  decoder_.checkTokens(window.tokens);
  teacher_.check(window);
}

StepOutcome Student::trainWindow(const Window& window, size_t index, float lr) {
  checkWindow(window, index);
  losses_.resize(index);
  const Matrix logits = pass_.forward(window.tokens);
  const double loss = teacher_.lossAndGradient(logits, window, settings_.windowsPerStep);
  requireFinite(loss, "loss", window.step);

  const bool last = index + 1 == settings_.windowsPerStep;
  if (optimiser_.isFused()) consistent_ = false;
  optimiser_.beginWindow({settings_.adam, window.step, lr}, index == 0, last);
  pass_.backward();
  optimiser_.onHeadAndEmbeddingGradients(logits, pass_.headInput(),
                                         {window.tokens, pass_.embeddingGradient()});
  losses_.push_back(loss);
  return last ? finishStep(window.step) : StepOutcome{loss, {}};
}

StepOutcome Student::finishStep(uint64_t number) {
  const double loss =
      std::accumulate(losses_.begin(), losses_.end(), 0.0) / static_cast<double>(losses_.size());
  losses_.clear();
  const double norm = optimiser_.isFused() ? 0 : optimiser_.gradientNorm();
  requireFinite(norm, "gradient", number);

  constexpr double kClipEpsilon = 1e-6;
  consistent_ = false;
  optimiser_.finishStep(settings_.clipNorm
                            ? static_cast<float>(std::min(1.0, *settings_.clipNorm / (norm + kClipEpsilon)))
                            : 1);
  completedSteps_ = number;
  consistent_ = true;
  return {loss, settings_.clipNorm ? std::optional(norm) : std::nullopt};
}

}  // namespace tritium
