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

double logSumExp(const Kernels& kernels, std::span<const float> logits) {
  const double maxLogit = kernels.maxValue(logits.data(), logits.size());
  double total = 0;
  for (float logit : logits) total += std::exp(logit - maxLogit);
  return maxLogit + std::log(total);
}

Comparison compareToken(const Kernels& kernels, std::span<const float> logits,
                        std::span<const float> reference, uint32_t target) {
  requireFiniteLogits(logits);
  requireFiniteLogits(reference);
  const double total = logSumExp(kernels, logits), referenceTotal = logSumExp(kernels, reference);
  double divergence = 0;
  for (size_t id = 0; id < logits.size(); ++id) {
    const double expected = reference[id] - referenceTotal;
    divergence += std::exp(expected) * (expected - (logits[id] - total));
  }
  const auto top = [](std::span<const float> row) { return std::ranges::max_element(row) - row.begin(); };
  return {total - logits[target], referenceTotal - reference[target], std::max(divergence, 0.0),
          top(logits) == top(reference)};
}

// Returns the tokens that predict another. The last is only a target.
std::span<const uint32_t> predictingTokens(const Decoder& decoder, std::span<const uint32_t> tokens) {
  decoder.checkTokens(tokens);
  if (tokens.size() < 2) throw Failure::input("a window of one token predicts nothing; score at least two");
  return tokens.first(tokens.size() - 1);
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

void Inference::runLayers(std::span<const uint32_t> tokens) {
  pass_.prepare();
  pass_.embed(residual_, tokens);
  for (size_t layer = 0; layer < decoder_.architecture.layers; ++layer) {
    pass_.layerForward(layer, residual_, activations_, residual_);
  }
  pass_.normForward(decoder_.finalNorm(), residual_, residual_);
}

Matrix Inference::logitsFrom(size_t first) {
  const Matrix logits = logits_.rowRange(0, std::min(kLogitTokens, residual_.rows - first));
  pass_.linears().forward({{decoder_.head(), logits}}, residual_.rowRange(first, logits.rows));
  return logits;
}

void Inference::run(std::span<const uint32_t> tokens, const Consumer& consume) {
  runLayers(tokens);
  for (size_t first = 0; first < tokens.size(); first += kLogitTokens) {
    const Matrix logits = logitsFrom(first);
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
  const auto inputs = predictingTokens(decoder, tokens);
  std::vector<double> losses(inputs.size());
  Arena arena;
  Inference(arena, processor, decoder, losses.size(), losses.size())
      .run(inputs, [&](size_t token, std::span<float> logits) {
        losses[token] = logSumExp(processor.kernels, logits) - logits[tokens[token + 1]];
      });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

Comparison compareWindow(Processor& processor, const Decoder& decoder, const Decoder& reference,
                         std::span<const uint32_t> tokens) {
  const size_t vocab = decoder.architecture.vocab;
  if (reference.architecture.vocab != vocab) {
    throw Failure::input("the two models' vocabularies differ in size; compare a model with its source");
  }
  const auto inputs = predictingTokens(decoder, tokens);
  Arena arena;
  Inference model(arena, processor, decoder, inputs.size(), inputs.size());
  Inference other(arena, processor, reference, inputs.size(), inputs.size());
  model.runLayers(inputs);
  other.runLayers(inputs);

  Comparison sum;
  for (size_t first = 0; first < inputs.size(); first += kLogitTokens) {
    const Matrix logits = model.logitsFrom(first), expected = other.logitsFrom(first);
    std::vector<Comparison> rows(logits.rows);
    processor.forEachRow(logits.rows, vocab, [&](size_t row) {
      rows[row] = compareToken(processor.kernels, {logits.row(row), vocab}, {expected.row(row), vocab},
                               tokens[first + row + 1]);
    });
    for (const Comparison& row : rows) {
      sum.loss += row.loss;
      sum.referenceLoss += row.referenceLoss;
      sum.divergence += row.divergence;
      sum.agreements += row.agreements;
    }
  }
  return sum;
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
