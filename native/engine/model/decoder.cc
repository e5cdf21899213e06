#include "model/decoder.h"

#include <utility>

#include "support/failure.h"

namespace tritium {

Decoder::Decoder(Arena& arena, Architecture loaded) : architecture(std::move(loaded)) {
  const float epsilon = architecture.rmsEpsilon;
  for (size_t layer = 0; layer < architecture.layers; ++layer) {
    const auto vector = [&](const char* suffix, size_t count) {
      return addVector(arena, layerTensorName(layer, suffix), count);
    };
    LayerVectors& added = layers_.emplace_back();
    added.attentionNorm = {vector("input_layernorm.weight", architecture.hidden), epsilon};
    added.mlpNorm = {vector("post_attention_layernorm.weight", architecture.hidden), epsilon};
    if (architecture.qkNorm) {
      added.queryNorm = {vector("self_attn.q_norm.weight", architecture.headDim), epsilon};
      added.keyNorm = {vector("self_attn.k_norm.weight", architecture.headDim), epsilon};
    }
    if (architecture.qkvBias) {
      added.queryBias = vector("self_attn.q_proj.bias", architecture.queryWidth());
      added.keyBias = vector("self_attn.k_proj.bias", architecture.keyWidth());
      added.valueBias = vector("self_attn.v_proj.bias", architecture.keyWidth());
    }
  }
  finalNorm_ = {addVector(arena, "model.norm.weight", architecture.hidden), epsilon};
}

std::span<float> Decoder::addVector(Arena& arena, std::string name, size_t count) {
  float* values = arena.allocate<float>(count);
  vectors_.push_back({std::move(name), values, count});
  // A measuring arena returns null, which a span must not cover.
  return {values, values == nullptr ? 0 : count};
}

void Decoder::readVectors(const ModelSource& source) {
  for (const NamedVector& vector : vectors_) source.readVector(vector.name, {vector.values, vector.count});
}

void Decoder::checkTokens(std::span<const uint32_t> tokens) const {
  if (tokens.empty()) throw Failure::input("a window holds no tokens; give it at least one");
  for (uint32_t token : tokens) {
    if (token < architecture.vocab) continue;
    throw Failure::input("token " + std::to_string(token) + " is outside the model's vocabulary of " +
                         std::to_string(architecture.vocab) + "; use the model's own tokenizer");
  }
}

}  // namespace tritium
