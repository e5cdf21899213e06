#include "model/architecture.h"

namespace tritium {

Projection Architecture::projectionAt(size_t index) const {
  if (index == kEmbedding || index == headIndex()) return kProjections;
  return static_cast<Projection>((index - 1) % kProjections);
}

MatrixShape Architecture::matrixShape(size_t index) const {
  if (index == kEmbedding) return {"model.embed_tokens.weight", vocab, hidden};
  if (index == headIndex()) return {"lm_head.weight", vocab, hidden};
  const MatrixShape shapes[kProjections] = {
      {"self_attn.q_proj.weight", queryWidth(), hidden}, {"self_attn.k_proj.weight", keyWidth(), hidden},
      {"self_attn.v_proj.weight", keyWidth(), hidden},   {"self_attn.o_proj.weight", hidden, queryWidth()},
      {"mlp.gate_proj.weight", intermediate, hidden},    {"mlp.up_proj.weight", intermediate, hidden},
      {"mlp.down_proj.weight", hidden, intermediate},
  };
  const MatrixShape& shape = shapes[projectionAt(index)];
  return {layerTensorName((index - 1) / kProjections, shape.name), shape.rows, shape.cols};
}

size_t Architecture::matrixRows() const {
  size_t rows = 0;
  for (size_t index = 0; index < matrixCount(); ++index) rows += matrixShape(index).rows;
  return rows;
}

std::string layerTensorName(size_t layer, const std::string& suffix) {
  return "model.layers." + std::to_string(layer) + "." + suffix;
}

}  // namespace tritium
