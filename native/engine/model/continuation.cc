#include "model/continuation.h"

#include <algorithm>

#include "model/inference.h"

namespace tritium {
namespace {

// A long prompt passes in pieces, so that only the cache grows with its length.
constexpr size_t kFedTokens = 256;

}  // namespace

Continuation::Continuation(Processor& processor, const Decoder& decoder, size_t positions)
    : capacity(positions),
      processor_(processor),
      decoder_(decoder),
      pass_(arena_, processor, decoder, capacity),
      activations_(arena_, decoder.architecture, kFedTokens),
      stream_(arena_.matrix(kFedTokens, decoder.architecture.hidden)) {
  const size_t width = decoder.architecture.keyWidth();
  for (size_t layer = 0; layer < decoder.architecture.layers; ++layer) {
    layers_.push_back({arena_.matrix(width, capacity), arena_.matrix(capacity, width)});
  }
  pass_.prepare();
}

std::vector<float> Continuation::logitsAfter(std::span<const uint32_t> tokens) {
  // The last token is always fed, since its logits are not kept.
  held_.erase(std::ranges::mismatch(held_, tokens.first(tokens.size() - 1)).in1, held_.end());
  Matrix stream;
  while (held_.size() < tokens.size()) {
    stream = feed(tokens.subspan(held_.size(), std::min(kFedTokens, tokens.size() - held_.size())));
  }

  const Matrix last = stream.rowRange(stream.rows - 1, 1);
  std::vector<float> logits(decoder_.architecture.vocab);
  pass_.normalise(decoder_.finalNorm(), last, last);
  pass_.linears().forward({{decoder_.head(), {logits.data(), 1, logits.size(), logits.size()}}}, last);
  requireFiniteLogits(logits);
  return logits;
}

Matrix Continuation::feed(std::span<const uint32_t> tokens) {
  const Matrix stream = stream_.rowRange(0, tokens.size());
  const LayerActivations activations = activations_.first(tokens.size());
  pass_.embed(stream, tokens);
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    pass_.beforeAttention(layer, activations, stream, held_.size());
    pass_.attention().extend(activations.attended, layers_[layer], activations.heads, held_.size());
    pass_.afterAttention(layer, stream, activations, stream);
  }
  held_.insert(held_.end(), tokens.begin(), tokens.end());
  return stream;
}

}  // namespace tritium
