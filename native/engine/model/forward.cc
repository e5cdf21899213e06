#include "model/forward.h"

namespace tritium {

LayerActivations::LayerActivations(Arena& arena, const Architecture& architecture, size_t tokens)
    : attentionInput(arena.matrix(tokens, architecture.hidden)),
      heads{arena.matrix(tokens, architecture.queryWidth()), arena.matrix(tokens, architecture.keyWidth()),
            arena.matrix(tokens, architecture.keyWidth())},
      rawQueries(architecture.qkNorm ? arena.matrix(tokens, architecture.queryWidth()) : heads.queries),
      rawKeys(architecture.qkNorm ? arena.matrix(tokens, architecture.keyWidth()) : heads.keys),
      attended(arena.matrix(tokens, architecture.queryWidth())),
      middle(arena.matrix(tokens, architecture.hidden)),
      mlpInput(arena.matrix(tokens, architecture.hidden)),
      gate(arena.matrix(tokens, architecture.intermediate)),
      up(arena.matrix(tokens, architecture.intermediate)),
      gated(arena.matrix(tokens, architecture.intermediate)) {}

LayerActivations LayerActivations::first(size_t tokens) const {
  LayerActivations a = *this;
  for (Matrix* matrix : {&a.attentionInput, &a.heads.queries, &a.heads.keys, &a.heads.values, &a.rawQueries,
                         &a.rawKeys, &a.attended, &a.middle, &a.mlpInput, &a.gate, &a.up, &a.gated}) {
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

void ForwardPass::embed(Matrix stream, std::span<const uint32_t> tokens) const {
  processor_.forEachRow(stream.rows, stream.cols, [&](size_t token) {
    decoder_.embedding().copyRow(processor_.kernels, stream.row(token), tokens[token]);
  });
}

void ForwardPass::normalise(const Norm& norm, Matrix output, Matrix input) const {
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    norm.forward(processor_.kernels, output.row(token), input.row(token));
  });
}

void ForwardPass::runLayer(size_t layer, Matrix output, const LayerActivations& a, Matrix input) const {
  beforeAttention(layer, a, input, 0);
  attention_.forward(a.attended, a.heads);
  afterAttention(layer, output, a, input);
}

void ForwardPass::beforeAttention(size_t layer, const LayerActivations& a, Matrix input, size_t start) const {
  const LayerConstants& constants = decoder_.constants(layer);
  const auto weights = [&](Projection which) -> const Weights& { return decoder_.matrix(layer, which); };

  normalise(constants.attentionNorm, a.attentionInput, input);
  linears_.forward(
      {{weights(kQuery), a.rawQueries}, {weights(kKey), a.rawKeys}, {weights(kValue), a.heads.values}},
      a.attentionInput);
  positionHeads(constants, a, start);
}

void ForwardPass::afterAttention(size_t layer, Matrix output, const LayerActivations& a, Matrix input) const {
  const Kernels& kernels = processor_.kernels;
  const LayerConstants& constants = decoder_.constants(layer);
  const auto weights = [&](Projection which) -> const Weights& { return decoder_.matrix(layer, which); };

  linears_.forward({{weights(kOutput), a.middle}}, a.attended);
  processor_.forEachRow(input.rows, input.cols, [&](size_t token) {
    addRow(a.middle.row(token), input.row(token), input.cols);
    constants.mlpNorm.forward(kernels, a.mlpInput.row(token), a.middle.row(token));
  });

  linears_.forward({{weights(kGate), a.gate}, {weights(kUp), a.up}}, a.mlpInput);
  processor_.forEachRow(a.gate.rows, a.gate.cols, [&](size_t token) {
    kernels.swiglu(a.gated.row(token), a.gate.row(token), a.up.row(token), a.gate.cols);
  });
  linears_.forward({{weights(kDown), output}}, a.gated);
  processor_.forEachRow(output.rows, output.cols,
                        [&](size_t token) { addRow(output.row(token), a.middle.row(token), output.cols); });
}

// Biases, then per-head norms, then rotation.
void ForwardPass::positionHeads(const LayerConstants& constants, const LayerActivations& a,
                                size_t start) const {
  const Architecture& architecture = decoder_.architecture;
  processor_.forEachRow(a.rawQueries.rows, a.rawQueries.cols, [&](size_t token) {
    if (architecture.qkvBias) {
      addRow(a.rawQueries.row(token), constants.queryBias.data(), a.rawQueries.cols);
      addRow(a.rawKeys.row(token), constants.keyBias.data(), a.rawKeys.cols);
      addRow(a.heads.values.row(token), constants.valueBias.data(), a.heads.values.cols);
    }
    const auto position = [&](Matrix heads, Matrix raw, const Norm& norm) {
      for (size_t col = 0; col < heads.cols; col += architecture.headDim) {
        if (architecture.qkNorm)
          norm.forward(processor_.kernels, heads.row(token) + col, raw.row(token) + col);
        rope_.forward(heads.row(token) + col, start + token % length_);
      }
    };
    position(a.heads.queries, a.rawQueries, constants.queryNorm);
    position(a.heads.keys, a.rawKeys, constants.keyNorm);
  });
}

}  // namespace tritium
