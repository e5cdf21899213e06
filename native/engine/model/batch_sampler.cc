#include "model/batch_sampler.h"

#include <algorithm>
#include <cmath>

#include "model/inference.h"
#include "support/failure.h"

namespace tritium {
namespace {

size_t cacheElements(const Architecture& architecture, size_t windows, size_t length) {
  return architecture.layers * windows * architecture.keyWidth() * length;
}

uint32_t chooseToken(std::span<const float> probabilities, double draw) {
  double running = 0;
  // The sum may fall a rounding error short of the draw.
  uint32_t lastPossible = 0;
  for (uint32_t token = 0; token < probabilities.size(); ++token) {
    if ((running += probabilities[token]) > draw) return token;
    if (probabilities[token] > 0) lastPossible = token;
  }
  return lastPossible;
}

}  // namespace

BatchSampler::BatchSampler(Processor& processor, const Decoder& decoder, size_t windows, size_t length)
    : processor_(processor),
      decoder_(decoder),
      length_(length),
      pass_(arena_, processor, decoder, length),
      activations_(arena_, decoder.architecture, windows),
      residual_(arena_.matrix(windows, decoder.architecture.hidden)),
      logits_(arena_.matrix(windows, decoder.architecture.vocab)),
      keys_(arena_.allocate<float>(cacheElements(decoder.architecture, windows, length))),
      values_(arena_.allocate<float>(cacheElements(decoder.architecture, windows, length))) {
  for (size_t thread = 0; thread < processor.pool.size(); ++thread) {
    weights_.push_back(arena_.matrix(decoder.architecture.heads / decoder.architecture.kvHeads, length));
  }
  pass_.prepare();
}

std::vector<uint32_t> BatchSampler::sampleNext(size_t position, std::span<const uint32_t> tokens,
                                               std::span<const double> draws) {
  decoder_.checkTokens(tokens);
  const size_t windows = residual_.rows;
  if (position != position_ || position >= length_ || tokens.size() != windows || draws.size() != windows) {
    throw Failure::input(
        "a step does not follow the one before it; give each window one token and draw, in order");
  }
  const Architecture& architecture = decoder_.architecture;
  pass_.embed(residual_, tokens);
  for (size_t layer = 0; layer < architecture.layers; ++layer) {
    pass_.beforeAttention(layer, activations_, residual_, {position, 1});
    processor_.pool.run(windows * architecture.kvHeads, [&](size_t task, size_t thread) {
      attend(layer, task / architecture.kvHeads, task % architecture.kvHeads, weights_[thread]);
    });
    pass_.afterAttention(layer, residual_, activations_, residual_);
  }
  ++position_;

  pass_.normForward(decoder_.finalNorm(), residual_, residual_);
  pass_.linears().forward({{decoder_.head(), logits_}}, residual_);
  std::vector<uint32_t> next(windows);
  processor_.forEachRow(windows, logits_.cols, [&](size_t window) {
    const std::span<float> row(logits_.row(window), logits_.cols);
    requireFiniteLogits(row);
    processor_.kernels.softmax(row.data(), row.size(), 1);
    next[window] = chooseToken(row, draws[window]);
  });
  return next;
}

// Appends one head's key and value to the cache, and writes the outputs of the query heads that share them.
void BatchSampler::attend(size_t layer, size_t window, size_t kvHead, Matrix scratch) const {
  const Architecture& architecture = decoder_.architecture;
  const Kernels& kernels = processor_.kernels;
  const size_t dim = architecture.headDim;
  const size_t start = ((layer * residual_.rows + window) * architecture.kvHeads + kvHead) * length_ * dim;
  const Matrix values{values_ + start, length_, dim, dim};
  const auto keyPanel = [&](size_t first) {
    const size_t width = std::min(kPanel, length_ - first);
    return Matrix{keys_ + start + first * dim, dim, width, width};
  };
  const auto groupOf = [&](Matrix heads) {
    return Matrix{heads.row(window) + kvHead * scratch.rows * dim, scratch.rows, dim, dim};
  };

  const Qkv& qkv = activations_.qkv;
  const Matrix newest = keyPanel(position_ / kPanel * kPanel);
  for (size_t row = 0; row < dim; ++row)
    newest.row(row)[position_ % kPanel] = qkv.keys.row(window)[kvHead * dim + row];
  std::copy_n(qkv.values.row(window) + kvHead * dim, dim, values.row(position_));

  const size_t end = position_ + 1;
  const size_t sliding = architecture.slidingWindows[layer];
  const size_t oldest = sliding != 0 && end > sliding ? end - sliding : 0;
  for (size_t first = oldest / kPanel * kPanel; first < end; first += kPanel) {
    const Matrix keys = keyPanel(first);
    matmul(kernels, scratch.colRange(first, keys.cols), groupOf(qkv.queries), keys);
  }
  const Matrix weights = scratch.colRange(oldest, end - oldest);
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  for (size_t head = 0; head < weights.rows; ++head) kernels.softmax(weights.row(head), weights.cols, scale);
  // Taking a few rows at a time reads the values from main memory in one pass, rather than one per panel.
  for (size_t first = oldest; first < end; first += kPanel) {
    const size_t count = std::min(kPanel, end - first);
    matmul(kernels, groupOf(activations_.attentionOutput), scratch.colRange(first, count),
           values.rowRange(first, count), first == oldest ? OutputMode::kOverwrite : OutputMode::kAccumulate);
  }
}

}  // namespace tritium
