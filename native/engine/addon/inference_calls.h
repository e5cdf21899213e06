// The addon's inference functions: loading a fixed model, scoring, teacher outputs and generation.
#pragma once

#include <algorithm>

#include "addon/handles.h"
#include "addon/parse.h"
#include "model/inference.h"
#include "support/failure.h"

namespace tritium {
namespace {

constexpr size_t kMaxPositions = size_t{1} << 24;

Job::Reply numberReply(double number) {
  return [number](Napi::Env env) { return Napi::Number::New(env, number); };
}

Napi::Value loadFixed(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const Argument naivePlanes(call[2], "naivePlanes");
  const size_t planes = naivePlanes.isAbsent() ? 0 : naivePlanes.integer(1, kMaxPlanes);
  return startLoad(call, [=](Processor& processor, Model& model) {
    model.fixed = std::make_unique<FixedModel>(processor, source, planes);
  });
}

Napi::Value score(const Call& call) {
  const auto tokens = parseTokens({call[1], "tokens"});
  return startOnModel(call, [=](Processor& processor, Model& model) {
    return numberReply(scoreWindow(processor, model.decoder(), tokens));
  });
}

Napi::Value compare(const Call& call) {
  const auto reference = Argument(call[1], "reference").handle<Model>(kModelTag);
  const auto tokens = parseTokens({call[2], "tokens"});
  return startOnModel(call, [=](Processor& processor, Model& model) {
    if (reference->engine != model.engine) throw std::logic_error("the two models are of different engines");
    const Comparison sums = compareWindow(processor, model.decoder(), reference->decoder(), tokens);
    return Job::Reply([sums](Napi::Env env) {
      Napi::Object reply = Napi::Object::New(env);
      reply["loss"] = sums.loss;
      reply["referenceLoss"] = sums.referenceLoss;
      reply["divergence"] = sums.divergence;
      reply["agreements"] = static_cast<double>(sums.agreements);
      return reply;
    });
  });
}

Napi::Value predict(const Call& call) {
  const Batch batch = parseBatch({call[1], "batch"});
  const FilePosition target = parsePosition({call[2], "target"});
  return startOnModel(call, [=](Processor& processor, Model& model) {
    writeProbabilities(processor, model.decoder(), batch, target);
    return Job::Reply();
  });
}

Napi::Value sample(const Call& call) {
  const Argument given(call[1], "batch");
  const Batch batch = parseBatch(given);
  const auto draws = parseDraws(given["draws"]);
  const size_t entries = parseEntries({call[2], "entries"});
  const FilePosition target = parsePosition({call[3], "target"});
  return startOnModel(call, [=](Processor& processor, Model& model) {
    writeSamples(processor, model.decoder(), batch, draws, entries, target);
    return Job::Reply();
  });
}

Napi::Value logitsAfter(const Call& call) {
  const auto tokens = parseTokens({call[1], "tokens"});
  const std::span<float> target = Argument(call[2], "target").floats();
  return startOnModel(call, [=](Processor&, Model& model) {
    if (!model.fixed) throw std::logic_error("this model is closed, or is a student");
    if (target.size() != model.decoder().architecture.vocab)
      throw Failure::input("the target does not fit the logits; make it as long as the vocabulary");
    std::ranges::copy(model.fixed->logitsAfter(tokens), target.begin());
    return Job::Reply();
  });
}

Napi::Value sampleNext(const Call& call) {
  const Argument step(call[1], "step");
  const size_t length = Argument(call[2], "length").integer(1, kMaxPositions);
  const size_t position = step["position"].integer(0, length - 1);
  const auto tokens = parseTokens(step["tokens"]);
  const auto draws = parseDraws(step["draws"]);
  return startOnModel(call, [=](Processor& processor, Model& model) {
    if (!model.fixed) throw std::logic_error("this model is closed, or is a student");
    if (position == 0) {
      // Freed first, since two caches may not fit.
      model.batch.reset();
      model.batch = std::make_unique<BatchSampler>(processor, model.decoder(), tokens.size(), length);
    }
    if (!model.batch) throw Failure::input("no batch has begun; start at position 0");
    return Job::Reply([next = model.batch->sampleNext(position, tokens, draws)](Napi::Env env) {
      Napi::Array reply = Napi::Array::New(env, next.size());
      for (uint32_t window = 0; window < next.size(); ++window) reply[window] = next[window];
      return reply;
    });
  });
}

}  // namespace
}  // namespace tritium
