#include "training/teacher.h"

#include <cmath>
#include <numeric>

#include "support/failure.h"
#include "training/loss.h"

namespace tritium {

using Kind = TeacherSettings::Kind;

Teacher::Teacher(Arena& arena, Processor& processor, const TeacherSettings& settings, size_t tokens,
                 size_t vocab)
    : processor_(processor), settings_(settings), vocab_(vocab) {
  if (settings.kind != Kind::kLive) return;
  live_.emplace(arena, settings.model->loaded());
  if (live_->architecture.vocab != vocab) {
    throw Failure::input("the teacher has a vocabulary of " + std::to_string(live_->architecture.vocab) +
                         " and the student of " + std::to_string(vocab) +
                         "; use a teacher with the student's tokenizer");
  }
  liveWeights_.emplace(arena, *live_, *settings.model);
  inference_.emplace(arena, processor, *live_, tokens, tokens);
}

void Teacher::load() {
  if (!live_) return;
  live_->readVectors(*settings_.model);
  liveWeights_->load(processor_, *settings_.model);
}

std::span<const Sample> Teacher::tokenSamples(const Window& window, size_t token) const {
  return {reinterpret_cast<const Sample*>(window.cached.data()) + token * settings_.entries,
          settings_.entries};
}

void Teacher::check(const Window& window) const {
  const std::string subject = "the teacher window of step " + std::to_string(window.step);
  const size_t rowBytes =
      settings_.kind == Kind::kDense ? vocab_ * sizeof(float) : settings_.entries * sizeof(Sample);
  if (window.cached.size_bytes() != window.tokens.size() * rowBytes) {
    throw Failure::input(subject + " has the wrong size; give " + std::to_string(rowBytes) +
                         " bytes a token");
  }
  if (settings_.kind != Kind::kSparse) return;
  for (size_t token = 0; token < window.tokens.size(); ++token) {
    for (const Sample& sample : tokenSamples(window, token)) {
      if (sample.token >= vocab_) {
        throw Failure::input(subject + " names token " + std::to_string(sample.token) +
                             ", outside the model's vocabulary of " + std::to_string(vocab_) +
                             "; rebuild the teacher cache with this model");
      }
      if (std::isfinite(sample.weight) && sample.weight >= 0) continue;
      throw Failure::input(subject + " holds a negative or non-finite weight; rebuild the teacher cache");
    }
  }
}

double Teacher::lossAndGradient(Matrix logits, const Window& window, size_t windows) {
  const Kernels& kernels = processor_.kernels;
  const float gradientScale = 1 / static_cast<float>(logits.rows * windows);
  const auto rowOf = [&](size_t token) { return std::span(logits.row(token), vocab_); };
  std::vector<double> losses(logits.rows);
  if (inference_) {
    inference_->run(window.tokens, [&](size_t token, std::span<float> target) {
      kernels.softmax(target.data(), vocab_, 1);
      losses[token] = denseLoss(kernels, rowOf(token), target.data(), gradientScale);
    });
  } else {
    processor_.forEachRow(logits.rows, vocab_, [&](size_t token) {
      losses[token] = settings_.kind == Kind::kDense
                          ? denseLoss(kernels, rowOf(token), &window.cached[token * vocab_], gradientScale)
                          : sparseLoss(kernels, rowOf(token), tokenSamples(window, token), gradientScale);
    });
  }
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(logits.rows);
}

}  // namespace tritium
