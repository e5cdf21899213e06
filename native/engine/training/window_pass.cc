#include "training/window_pass.h"

namespace tritium {

WindowPass::WindowPass(Arena& arena, Processor& processor, const Decoder& decoder, GradientSink& sink,
                       size_t tokens, bool recompute, Compute compute)
    : processor_(processor),
      decoder_(decoder),
      tape_(arena, decoder.architecture, tokens, recompute),
      headInput_(arena.matrix(tokens, decoder.architecture.hidden)),
      logits_(arena.matrix(tokens, decoder.architecture.vocab)),
      forward_(arena, processor, decoder, tokens, compute),
      backward_(arena, processor, decoder, forward_, sink, tokens) {}

Matrix WindowPass::forward(std::span<const uint32_t> tokens) const {
  const size_t layers = decoder_.architecture.layers;
  forward_.embed(tape_.stream(0), tokens);
  runLayers(0, layers);
  forward_.normalise(decoder_.finalNorm(), headInput_, tape_.stream(layers));
  forward_.linears().forward({{decoder_.head(), logits_}}, headInput_);
  return logits_;
}

void WindowPass::runLayers(size_t first, size_t end) const {
  for (size_t layer = first; layer < end; ++layer) {
    forward_.runLayer(layer, tape_.stream(layer + 1), tape_.activations(layer), tape_.stream(layer));
  }
}

void WindowPass::backward() const {
  const size_t layers = decoder_.architecture.layers;
  backward_.runHead(logits_, tape_.stream(layers));
  for (size_t layer = layers; layer-- > 0;) {
    // The sink has not heard of this segment yet, so a replay meets the first pass's weights.
    if (tape_.needsReplay(layer)) runLayers(tape_.segmentStart(layer), layer + 1);
    backward_.runLayer(layer, tape_.activations(layer), tape_.stream(layer));
  }
}

}  // namespace tritium
