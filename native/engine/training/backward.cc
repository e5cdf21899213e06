#include "training/backward.h"

namespace tritium {

BackwardPass::BackwardPass(Arena& arena, Processor& processor, const Decoder& decoder,
                           const ForwardPass& forward, GradientSink& sink, size_t tokens)
    : processor_(processor),
      decoder_(decoder),
      forward_(forward),
      sink_(sink),
      stream_(arena.matrix(tokens, decoder.architecture.hidden)),
      branchInput_(arena.matrix(tokens, decoder.architecture.hidden)),
      gated_(arena.matrix(tokens, decoder.architecture.intermediate)),
      attended_(arena.matrix(tokens, decoder.architecture.queryWidth())),
      heads_{arena.matrix(tokens, attended_.cols), arena.matrix(tokens, attended_.cols),
             arena.matrix(tokens, attended_.cols)} {}

void BackwardPass::runHead(Matrix logitGradient, Matrix stream) const {
  forward_.linears().backward(stream_, {{decoder_.head(), logitGradient}});
  sink_.takeNorm(2 * decoder_.architecture.layers, stream_, stream);
  processor_.forEachRow(stream.rows, stream.cols, [&](size_t token) {
    decoder_.finalNorm().backward(processor_.kernels, stream_.row(token), stream.row(token));
  });
}

void BackwardPass::runLayer(size_t layer, const LayerActivations& activations, Matrix input) const {
  runMlp(layer, activations);
  runAttention(layer, activations, input);
}

void BackwardPass::runMlp(size_t layer, const LayerActivations& a) const {
  const auto index = [layer](Projection which) { return Architecture::matrixIndex(layer, which); };

  forward_.linears().backward(gated_, {{weights(layer, kDown), stream_}});
  sink_.takeLinears({{index(kDown), stream_}}, a.gated);

  processor_.forEachRow(gated_.rows, gated_.cols, [&](size_t token) {
    processor_.kernels.swigluBackward(a.gate.row(token), a.up.row(token), gated_.row(token), gated_.cols);
  });
  const Matrix gate = a.gate;
  const Matrix up = a.up;
  forward_.linears().backward(branchInput_, {{weights(layer, kUp), up}, {weights(layer, kGate), gate}});
  sink_.takeLinears({{index(kGate), gate}, {index(kUp), up}}, a.mlpInput);
  joinBranch(2 * layer + 1, a.middle);
}

void BackwardPass::runAttention(size_t layer, const LayerActivations& a, Matrix input) const {
  const auto index = [layer](Projection which) { return Architecture::matrixIndex(layer, which); };

  forward_.linears().backward(attended_, {{weights(layer, kOutput), stream_}});
  sink_.takeLinears({{index(kOutput), stream_}}, a.attended);

  forward_.attention().backward(heads_, attended_, a.heads);
  unpositionHeads(decoder_.constants(layer), a);
  const Matrix queries = heads_.queries;
  const Matrix keys = heads_.keys.colRange(0, a.heads.keys.cols);
  const Matrix values = heads_.values.colRange(0, a.heads.values.cols);
  forward_.linears().backward(
      branchInput_,
      {{weights(layer, kValue), values}, {weights(layer, kKey), keys}, {weights(layer, kQuery), queries}});
  sink_.takeLinears({{index(kQuery), queries}, {index(kKey), keys}, {index(kValue), values}},
                    a.attentionInput);
  joinBranch(2 * layer, input);
}

// Back through the rotation and the per-head norms. Biases are frozen and pass gradients unchanged.
void BackwardPass::unpositionHeads(const LayerConstants& constants, const LayerActivations& a) const {
  const Architecture& architecture = decoder_.architecture;
  processor_.forEachRow(a.rawQueries.rows, a.rawQueries.cols, [&](size_t token) {
    const auto unposition = [&](Matrix gradients, Matrix raw, const Norm& norm) {
      for (size_t col = 0; col < raw.cols; col += architecture.headDim) {
        float* head = gradients.row(token) + col;
        forward_.rope().backward(head, token);
        if (architecture.qkNorm) norm.backward(processor_.kernels, head, raw.row(token) + col);
      }
    };
    unposition(heads_.queries, a.rawQueries, constants.queryNorm);
    unposition(heads_.keys, a.rawKeys, constants.keyNorm);
  });
}

// Takes a branch's gradient back through the norm at its start, and adds it to the stream's.
void BackwardPass::joinBranch(size_t norm, Matrix input) const {
  sink_.takeNorm(norm, branchInput_, input);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    decoder_.streamNorm(norm).backward(processor_.kernels, branchInput_.row(token), input.row(token));
    addRow(stream_.row(token), branchInput_.row(token), input.cols);
  });
}

}  // namespace tritium
