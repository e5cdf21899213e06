#include "calibration/observer.h"

#include <stdexcept>

#include "support/failure.h"

namespace tritium {

// Activations are recomputed for windows longer than `hidden`, where they would outweigh the weights.
Observer::Runner::Runner(Arena::Mode mode, Processor& processor, const ModelSource& source,
                         GradientSink& sink, size_t length, Compute compute)
    : arena(mode),
      decoder(arena, source.loaded()),
      weights(arena, decoder, source),
      pass(arena, processor, decoder, sink, length, length > source.stored.hidden, compute) {}

Observer::Observer(Arena::Mode mode, Processor& processor, const ModelSource& source,
                   const Settings& settings)
    : architecture_(source.loaded()),
      length_(settings.length),
      arena_(mode),
      sensitivities_(arena_, processor, architecture_, length_, settings.sides) {
  runner_.emplace(mode, processor, source, sensitivities_, length_, settings.compute);
}

Observer::Observer(Processor& processor, const ModelSource& source, const Settings& settings)
    : Observer(Arena::Mode::kAllocate, processor, source, settings) {
  runner_->decoder.readVectors(source);
  runner_->weights.load(processor, source);
  runner_->pass.prepare();
}

Observer::Memory Observer::measure(Processor& processor, const ModelSource& source,
                                   const Settings& settings) {
  const Observer measured(Arena::Mode::kMeasure, processor, source, settings);
  return {measured.arena_.bytes() + measured.architecture_.matrixRows() * sizeof(double),
          measured.runner_->arena.bytes()};
}

void Observer::observe(std::span<const uint32_t> tokens, std::span<const double> draws) {
  if (!runner_) throw std::logic_error("a calibration cannot observe a window after it has begun to round");
  if (tokens.size() != length_ || draws.size() != length_) {
    throw Failure::input("a calibration window has the wrong size; give " + std::to_string(length_) +
                         " tokens and a draw for each");
  }
  runner_->decoder.checkTokens(tokens);
  const WindowPass& pass = runner_->pass;
  const Matrix logits = pass.forward(tokens);
  sensitivities_.onLogits(logits, draws, pass.headInput());
  pass.backward();
  sensitivities_.onEmbeddingGradient(pass.embeddingGradient());
  ++windows_;
}

const Sensitivities& Observer::finish() {
  if (windows_ == 0) throw Failure::input("the calibration has seen no text; give it at least one window");
  if (runner_) {
    runner_.reset();
    sensitivities_.finish();
  }
  return sensitivities_;
}

}  // namespace tritium
