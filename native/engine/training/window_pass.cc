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
  forward_.embed(tape_.residual(0), tokens);
  runLayers(0, layers);
  forward_.normForward(decoder_.finalNorm(), headInput_, tape_.residual(layers));
  forward_.linears().forward({{decoder_.head(), logits_}}, headInput_);
  return logits_;
}

void WindowPass::runLayers(size_t first, size_t end) const {
  for (size_t layer = first; layer < end; ++layer) {
    forward_.layerForward(layer, tape_.residual(layer + 1), tape_.activations(layer), tape_.residual(layer));
  }
}

void WindowPass::backward() const {
  const size_t layers = decoder_.architecture.layers;
  backward_.headBackward(logits_, tape_.residual(layers));
  for (size_t layer = layers; layer-- > 0;) {
    // The sink has not updated this segment yet, so recomputation sees the same weights as the first pass.
    if (tape_.needsRecompute(layer)) runLayers(tape_.segmentStart(layer), layer + 1);
    backward_.layerBackward(layer, tape_.activations(layer), tape_.residual(layer));
  }
}

}  // namespace tritium
