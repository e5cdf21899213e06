#include "model/inference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/samples.h"
#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// Logits are by far the widest activation, so they are computed for this many tokens at a time.
constexpr size_t kLogitTokens = 128;

double negativeLogLikelihood(const Kernels& kernels, std::span<const float> logits, uint32_t target) {
  const double maxLogit = kernels.maxValue(logits.data(), logits.size());
  double total = 0;
  for (float logit : logits) total += std::exp(logit - maxLogit);
  return (maxLogit + std::log(total)) - logits[target];
}

// Calls `consume(token, probabilities)` in parallel.
void predict(Processor& processor, const Decoder& decoder, const Batch& batch,
             const Inference::Consumer& consume) {
  decoder.checkTokens(batch.tokens);
  if (batch.length == 0 || batch.tokens.size() % batch.length != 0) {
    throw Failure::input("the tokens do not make whole windows; pass a multiple of the window length");
  }
  Arena arena;
  Inference(arena, processor, decoder, batch.tokens.size(), batch.length)
      .run(batch.tokens, [&](size_t token, std::span<float> row) {
        processor.kernels.softmax(row.data(), row.size(), 1);
        consume(token, row);
      });
}

}  // namespace

Inference::Inference(Arena& arena, Processor& processor, const Decoder& decoder, size_t tokens, size_t length)
    : processor_(processor),
      decoder_(decoder),
      pass_(arena, processor, decoder, length),
      activations_(arena, decoder.architecture, tokens),
      residual_(arena.matrix(tokens, decoder.architecture.hidden)),
      logits_(arena.matrix(std::min(tokens, kLogitTokens), decoder.architecture.vocab)) {}

void Inference::run(std::span<const uint32_t> tokens, const Consumer& consume) {
  pass_.prepare();
  pass_.embed(residual_, tokens);
  for (size_t layer = 0; layer < decoder_.architecture.layers; ++layer) {
    pass_.layerForward(layer, residual_, activations_, residual_);
  }
  pass_.normForward(decoder_.finalNorm(), residual_, residual_);

  for (size_t first = 0; first < tokens.size(); first += kLogitTokens) {
    const Matrix logits = logits_.rowRange(0, std::min(kLogitTokens, tokens.size() - first));
    pass_.linears().forward({{decoder_.head(), logits}}, residual_.rowRange(first, logits.rows));
    processor_.forEachRow(logits.rows, logits.cols, [&](size_t row) {
      const std::span<float> values(logits.row(row), logits.cols);
      requireFiniteLogits(values);
      consume(first + row, values);
    });
  }
}

void requireFiniteLogits(std::span<const float> logits) {
  if (allFinite(logits)) return;
  throw Failure::stage("the model's logits are not finite; check its weights for extreme values");
}

double scoreWindow(Processor& processor, const Decoder& decoder, std::span<const uint32_t> tokens) {
  decoder.checkTokens(tokens);
  if (tokens.size() < 2) throw Failure::input("a window of one token predicts nothing; score at least two");
  // The last token is only a target.
  std::vector<double> losses(tokens.size() - 1);
  Arena arena;
  Inference(arena, processor, decoder, losses.size(), losses.size())
      .run(tokens.first(losses.size()), [&](size_t token, std::span<float> logits) {
        losses[token] = negativeLogLikelihood(processor.kernels, logits, tokens[token + 1]);
      });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

size_t scoringBytes(Processor& processor, const Decoder& decoder, size_t length) {
  Arena arena(Arena::Mode::kMeasure);
  const Inference measured(arena, processor, decoder, length, length);
  return arena.bytes();
}

void writeProbabilities(Processor& processor, const Decoder& decoder, const Batch& batch,
                        const FilePosition& target) {
  const File file(target, File::Access::kWrite, "the teacher's probabilities");
  predict(processor, decoder, batch, [&](size_t token, std::span<float> row) {
    file.write(token * row.size_bytes(), row.data(), row.size_bytes());
  });
}

void writeSamples(Processor& processor, const Decoder& decoder, const Batch& batch,
                  std::span<const double> draws, size_t entries, const FilePosition& target) {
  if (draws.size() != batch.tokens.size()) {
    throw Failure::input("a window has more or fewer draws than tokens; give one draw for each token");
  }
  const File file(target, File::Access::kWrite, "the teacher's samples");
  predict(processor, decoder, batch, [&](size_t token, std::span<float> row) {
    const std::vector<Sample> samples = sampleRow(row, entries, draws[token]);
    file.write(token * entries * sizeof(Sample), samples.data(), entries * sizeof(Sample));
  });
}

}  // namespace tritium
