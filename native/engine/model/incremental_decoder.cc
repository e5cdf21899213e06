#include "model/incremental_decoder.h"

#include <algorithm>

#include "model/inference.h"

namespace tritium {
namespace {

// A long prompt is processed in chunks of this size, so that only the KV cache grows with its length.
constexpr size_t kPrefillTokens = 256;

}  // namespace

IncrementalDecoder::IncrementalDecoder(Processor& processor, const Decoder& decoder, size_t positions)
    : capacity(positions),
      processor_(processor),
      decoder_(decoder),
      pass_(arena_, processor, decoder, capacity),
      activations_(arena_, decoder.architecture, kPrefillTokens),
      residual_(arena_.matrix(kPrefillTokens, decoder.architecture.hidden)) {
  const size_t width = decoder.architecture.keyWidth();
  for (size_t layer = 0; layer < decoder.architecture.layers; ++layer) {
    layers_.push_back({arena_.matrix(width, capacity), arena_.matrix(capacity, width)});
  }
  pass_.prepare();
}

std::vector<float> IncrementalDecoder::logitsAfter(std::span<const uint32_t> tokens) {
  // Keep the prefix that matches the cache. The last token always runs again, since logits are not cached.
  cachedTokens_.erase(std::ranges::mismatch(cachedTokens_, tokens.first(tokens.size() - 1)).in1,
                      cachedTokens_.end());
  Matrix residual;
  while (cachedTokens_.size() < tokens.size()) {
    residual = feed(
        tokens.subspan(cachedTokens_.size(), std::min(kPrefillTokens, tokens.size() - cachedTokens_.size())));
  }

  const Matrix last = residual.rowRange(residual.rows - 1, 1);
  std::vector<float> logits(decoder_.architecture.vocab);
  pass_.normForward(decoder_.finalNorm(), last, last);
  pass_.linears().forward({{decoder_.head(), {logits.data(), 1, logits.size(), logits.size()}}}, last);
  requireFiniteLogits(logits);
  return logits;
}

void IncrementalDecoder::copyCache(const IncrementalDecoder& smaller) {
  const auto copy = [](Matrix target, Matrix source) {
    for (size_t row = 0; row < source.rows; ++row) std::copy_n(source.row(row), source.cols, target.row(row));
  };
  cachedTokens_ = smaller.cachedTokens_;
  processor_.pool.run(layers_.size(), [&](size_t layer, size_t) {
    const KeyValueCache& cached = smaller.layers_[layer];
    copy(layers_[layer].keysTransposed, cached.keysTransposed.colRange(0, cachedTokens_.size()));
    copy(layers_[layer].values, cached.values.rowRange(0, cachedTokens_.size()));
  });
}

Matrix IncrementalDecoder::feed(std::span<const uint32_t> tokens) {
  const Matrix residual = residual_.rowRange(0, tokens.size());
  const LayerActivations activations = activations_.first(tokens.size());
  pass_.embed(residual, tokens);
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    pass_.beforeAttention(layer, activations, residual, {cachedTokens_.size(), capacity});
    pass_.attention().extend(activations.attentionOutput, layers_[layer], activations.qkv,
                             cachedTokens_.size(), decoder_.architecture.slidingWindows[layer]);
    pass_.afterAttention(layer, residual, activations, residual);
  }
  cachedTokens_.insert(cachedTokens_.end(), tokens.begin(), tokens.end());
  return residual;
}

}  // namespace tritium
