#include "training/backward.h"

namespace tritium {

BackwardPass::BackwardPass(Arena& arena, Processor& processor, const Decoder& decoder,
                           const ForwardPass& forward, GradientSink& sink, size_t tokens)
    : processor_(processor),
      decoder_(decoder),
      forward_(forward),
      sink_(sink),
      residual_(arena.matrix(tokens, decoder.architecture.hidden)),
      branchInput_(arena.matrix(tokens, decoder.architecture.hidden)),
      gated_(arena.matrix(tokens, decoder.architecture.intermediate)),
      attentionOutput_(arena.matrix(tokens, decoder.architecture.queryWidth())),
      qkv_{arena.matrix(tokens, attentionOutput_.cols), arena.matrix(tokens, attentionOutput_.cols),
           arena.matrix(tokens, attentionOutput_.cols)} {}

void BackwardPass::headBackward(Matrix logitGradient, Matrix residual) const {
  forward_.linears().backward(residual_, {{decoder_.head(), logitGradient}});
  sink_.onNormGradient(2 * decoder_.architecture.layers, residual_, residual);
  processor_.forEachRow(residual.rows, residual.cols, [&](size_t token) {
    decoder_.finalNorm().backward(processor_.kernels, residual_.row(token), residual.row(token));
  });
}

void BackwardPass::layerBackward(size_t layer, const LayerActivations& activations, Matrix input) const {
  mlpBackward(layer, activations);
  attentionBackward(layer, activations, input);
}

// Backward through down, SwiGLU, gate and up, and the MLP's norm. Overwrites a.gate and a.up, both
// [tokens x intermediate], with their gradients.
void BackwardPass::mlpBackward(size_t layer, const LayerActivations& a) const {
  const auto index = [layer](Projection which) { return Architecture::matrixIndex(layer, which); };

  forward_.linears().backward(gated_, {{weights(layer, kDown), residual_}});
  sink_.onLinearGradients({{index(kDown), residual_}}, a.gated);

  processor_.forEachRow(gated_.rows, gated_.cols, [&](size_t token) {
    processor_.kernels.swigluBackward(a.gate.row(token), a.up.row(token), gated_.row(token), gated_.cols);
  });
  const Matrix gate = a.gate;
  const Matrix up = a.up;
  forward_.linears().backward(branchInput_, {{weights(layer, kUp), up}, {weights(layer, kGate), gate}});
  sink_.onLinearGradients({{index(kGate), gate}, {index(kUp), up}}, a.mlpInput);
  residualBackward(2 * layer + 1, a.midResidual);
}

// Backward through the output projection, attention, the QKV projections and attention's norm. `input` is the
// layer's, [tokens x hidden].
void BackwardPass::attentionBackward(size_t layer, const LayerActivations& a, Matrix input) const {
  const auto index = [layer](Projection which) { return Architecture::matrixIndex(layer, which); };

  forward_.linears().backward(attentionOutput_, {{weights(layer, kOutput), residual_}});
  sink_.onLinearGradients({{index(kOutput), residual_}}, a.attentionOutput);

  forward_.attention().backward(qkv_, attentionOutput_, a.qkv, decoder_.architecture.slidingWindows[layer]);
  qkvBackward(layer, a);
  const Matrix queries = qkv_.queries;
  const Matrix keys = qkv_.keys.colRange(0, a.qkv.keys.cols);
  const Matrix values = qkv_.values.colRange(0, a.qkv.values.cols);
  forward_.linears().backward(
      branchInput_,
      {{weights(layer, kValue), values}, {weights(layer, kKey), keys}, {weights(layer, kQuery), queries}});
  sink_.onLinearGradients({{index(kQuery), queries}, {index(kKey), keys}, {index(kValue), values}},
                          a.attentionInput);
  residualBackward(2 * layer, input);
}

// Backward through RoPE and the per-head norms, in place in qkv_. Biases are frozen and pass gradients
// unchanged.
void BackwardPass::qkvBackward(size_t layer, const LayerActivations& a) const {
  const LayerVectors& vectors = decoder_.vectors(layer);
  const Architecture& architecture = decoder_.architecture;
  processor_.forEachRow(a.rawQueries.rows, a.rawQueries.cols, [&](size_t token) {
    const auto backwardHeads = [&](Matrix gradients, Matrix raw, const RmsNorm& norm) {
      for (size_t col = 0; col < raw.cols; col += architecture.headDim) {
        float* head = gradients.row(token) + col;
        if (architecture.usesRope[layer]) forward_.rope().backward(head, token);
        if (architecture.qkNorm) norm.backward(processor_.kernels, head, raw.row(token) + col);
      }
    };
    backwardHeads(qkv_.queries, a.rawQueries, vectors.queryNorm);
    backwardHeads(qkv_.keys, a.rawKeys, vectors.keyNorm);
  });
}

// Backward through the norm at the start of a residual branch, whose input was input[tokens x hidden]. Adds
// the result to the residual stream's gradient.
void BackwardPass::residualBackward(size_t norm, Matrix input) const {
  sink_.onNormGradient(norm, branchInput_, input);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    decoder_.residualNorm(norm).backward(processor_.kernels, branchInput_.row(token), input.row(token));
    addRow(residual_.row(token), branchInput_.row(token), input.cols);
  });
}

}  // namespace tritium
