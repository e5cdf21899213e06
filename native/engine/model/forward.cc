#include "model/forward.h"

namespace tritium {

LayerActivations::LayerActivations(Arena& arena, const Architecture& architecture, size_t tokens)
    : attentionInput(arena.matrix(tokens, architecture.hidden)),
      qkv{arena.matrix(tokens, architecture.queryWidth()), arena.matrix(tokens, architecture.keyWidth()),
          arena.matrix(tokens, architecture.keyWidth())},
      rawQueries(architecture.qkNorm ? arena.matrix(tokens, architecture.queryWidth()) : qkv.queries),
      rawKeys(architecture.qkNorm ? arena.matrix(tokens, architecture.keyWidth()) : qkv.keys),
      attentionOutput(arena.matrix(tokens, architecture.queryWidth())),
      midResidual(arena.matrix(tokens, architecture.hidden)),
      mlpInput(arena.matrix(tokens, architecture.hidden)),
      gate(arena.matrix(tokens, architecture.intermediate)),
      up(arena.matrix(tokens, architecture.intermediate)),
      gated(arena.matrix(tokens, architecture.intermediate)) {}

LayerActivations LayerActivations::first(size_t tokens) const {
  LayerActivations a = *this;
  for (Matrix* matrix :
       {&a.attentionInput, &a.qkv.queries, &a.qkv.keys, &a.qkv.values, &a.rawQueries, &a.rawKeys,
        &a.attentionOutput, &a.midResidual, &a.mlpInput, &a.gate, &a.up, &a.gated}) {
    matrix->rows = tokens;
  }
  return a;
}

ForwardPass::ForwardPass(Arena& arena, Processor& processor, const Decoder& decoder, size_t length,
                         Compute compute)
    : processor_(processor),
      decoder_(decoder),
      length_(length),
      linears_(arena, processor, decoder.architecture, length, compute),
      rope_(arena, length, decoder.architecture.headDim),
      attention_(arena, processor, decoder.architecture, length) {}

void ForwardPass::embed(Matrix residual, std::span<const uint32_t> tokens) const {
  processor_.forEachRow(residual.rows, residual.cols, [&](size_t token) {
    decoder_.embedding().copyRow(processor_.kernels, residual.row(token), tokens[token]);
  });
}

void ForwardPass::normForward(const RmsNorm& norm, Matrix output, Matrix input) const {
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    norm.forward(processor_.kernels, output.row(token), input.row(token));
  });
}

void ForwardPass::layerForward(size_t layer, Matrix output, const LayerActivations& a, Matrix input) const {
  beforeAttention(layer, a, input, {0, length_});
  attention_.forward(a.attentionOutput, a.qkv, decoder_.architecture.slidingWindows[layer]);
  afterAttention(layer, output, a, input);
}

void ForwardPass::beforeAttention(size_t layer, const LayerActivations& a, Matrix input,
                                  Positions positions) const {
  const LayerVectors& vectors = decoder_.vectors(layer);
  const auto weights = [&](Projection which) -> const Weights& { return decoder_.matrix(layer, which); };

  normForward(vectors.attentionNorm, a.attentionInput, input);
  linears_.forward(
      {{weights(kQuery), a.rawQueries}, {weights(kKey), a.rawKeys}, {weights(kValue), a.qkv.values}},
      a.attentionInput);
  qkvForward(layer, a, positions);
}

void ForwardPass::afterAttention(size_t layer, Matrix output, const LayerActivations& a, Matrix input) const {
  const Kernels& kernels = processor_.kernels;
  const LayerVectors& vectors = decoder_.vectors(layer);
  const auto weights = [&](Projection which) -> const Weights& { return decoder_.matrix(layer, which); };

  // midResidual = input + attentionOutput * Wo^T, and mlpInput = norm(midResidual)
  linears_.forward({{weights(kOutput), a.midResidual}}, a.attentionOutput);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    addRow(a.midResidual.row(token), input.row(token), input.cols);
    vectors.mlpNorm.forward(kernels, a.mlpInput.row(token), a.midResidual.row(token));
  });

  // output = midResidual + swiglu(mlpInput * Wgate^T, mlpInput * Wup^T) * Wdown^T
  linears_.forward({{weights(kGate), a.gate}, {weights(kUp), a.up}}, a.mlpInput);
  processor_.forEachRow(a.gate.rows, a.gate.cols, [&](size_t token) {
    kernels.swiglu(a.gated.row(token), a.gate.row(token), a.up.row(token), a.gate.cols);
  });
  linears_.forward({{weights(kDown), output}}, a.gated);
  processor_.forEachRow(output.rows, output.cols, [&](size_t token) {
    addRow(output.row(token), a.midResidual.row(token), output.cols);
  });
}

// Fills `qkv` from the raw projections: adds the biases, then applies the per-head norms and RoPE.
void ForwardPass::qkvForward(size_t layer, const LayerActivations& a, Positions positions) const {
  const LayerVectors& vectors = decoder_.vectors(layer);
  const Architecture& architecture = decoder_.architecture;
  processor_.forEachRow(a.rawQueries.rows, a.rawQueries.cols, [&](size_t token) {
    if (architecture.qkvBias) {
      addRow(a.rawQueries.row(token), vectors.queryBias.data(), a.rawQueries.cols);
      addRow(a.rawKeys.row(token), vectors.keyBias.data(), a.rawKeys.cols);
      addRow(a.qkv.values.row(token), vectors.valueBias.data(), a.qkv.values.cols);
    }
    const auto forwardHeads = [&](Matrix heads, Matrix raw, const RmsNorm& norm) {
      for (size_t col = 0; col < heads.cols; col += architecture.headDim) {
        if (architecture.qkNorm)
          norm.forward(processor_.kernels, heads.row(token) + col, raw.row(token) + col);
        if (architecture.usesRope[layer])
          rope_.forward(heads.row(token) + col, positions.first + token % positions.period);
      }
    };
    forwardHeads(a.qkv.queries, a.rawQueries, vectors.queryNorm);
    forwardHeads(a.qkv.keys, a.rawKeys, vectors.keyNorm);
  });
}

}  // namespace tritium
