// The addon's training functions.
#pragma once

#include "addon/handles.h"
#include "addon/parse.h"

namespace tritium {
namespace {

Napi::Value loadStudent(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const TrainingSettings settings = parseSettings({call[2], "settings"});
  return startLoad(call, [=](Processor& processor, Model& model) {
    model.training = std::make_unique<Student>(processor, source, settings);
  });
}

Napi::Value studentBytes(const Call& call) {
  const auto engine = Argument(call[0], "engine").handle<Engine>(kEngineTag);
  const size_t bytes = Student::peakBytes(engine->processor, parseModel({call[1], "model"}),
                                          parseSettings({call[2], "settings"}));
  return Napi::Number::New(call.Env(), static_cast<double>(bytes));
}

Napi::Value step(const Call& call) {
  const Argument input(call[1], "input");
  const size_t number = input["step"].integer();
  const size_t window = input["window"].integer();
  const float lr = parseRate(input["lr"]);
  const auto tokens = parseTokens(input["tokens"]);
  const std::span<const float> cached = Argument(call[2], "cached").floats();
  return startOnModel(call, [=](Processor&, Model& model) {
    return Job::Reply(
        [outcome = model.student().trainWindow({number, tokens, cached}, window, lr)](Napi::Env env) {
          Napi::Object reply = Napi::Object::New(env);
          reply["loss"] = outcome.loss;
          if (outcome.gradientNorm) reply["gradientNorm"] = *outcome.gradientNorm;
          return reply;
        });
  });
}

Napi::Value save(const Call& call) {
  const auto ranges = parseRanges({call[1], "ranges"});
  return startOnModel(call, [=](Processor&, Model& model) {
    model.student().parameters().state().save(ranges);
    return Job::Reply();
  });
}

Napi::Value restore(const Call& call) {
  const size_t completedSteps = Argument(call[1], "step").integer();
  const auto ranges = parseRanges({call[2], "ranges"});
  return startOnModel(call, [=](Processor&, Model& model) {
    model.student().restore(completedSteps, ranges);
    return Job::Reply();
  });
}

Napi::Value exportRows(const Call& call) {
  const auto targets = Argument(call[1], "targets").list(parsePosition);
  return startOnModel(call, [=](Processor&, Model& model) {
    const ExportStatistics statistics = model.student().parameters().exportTo(targets);
    return Job::Reply([statistics](Napi::Env env) {
      Napi::Object reply = Napi::Object::New(env);
      reply["scaleMaxAbsError"] = statistics.scaleMaxAbsError;
      reply["reconstructionMaxAbsDelta"] = statistics.reconstructionMaxAbsDelta;
      reply["reconstructionSquaredErrorSum"] = statistics.reconstructionSquaredErrorSum;
      reply["reconstructionElementCount"] = static_cast<double>(statistics.reconstructionElementCount);
      return reply;
    });
  });
}

// Runs one AdamW step on raw arrays. It exists for tests: published AdamW values need a chosen gradient,
// which no training window produces.
Napi::Value adamw(const Call& call) {
  const auto engine = Argument(call[0], "engine").handle<Engine>(kEngineTag);
  const Argument when(call[2], "when");
  const AdamStep constants = parseAdam({call[1], "adam"}).at(when["step"].integer(1), parseRate(when["lr"]));
  const Argument arrays(call[3], "arrays");
  const std::span<const float> gradient = arrays["gradient"].floats();
  const auto array = [&](const char* key) {
    const std::span<float> values = arrays[key].floats();
    if (values.size() != gradient.size()) arrays[key].refuse("as long as the gradient");
    return values.data();
  };
  engine->processor.kernels.adamw({array("masters"), array("m"), array("v")}, gradient.data(),
                                  gradient.size(), constants);
  return call.Env().Undefined();
}

Napi::Value power(const Call& call) {
  const float base = Argument(call[0], "base").float32(0, 1);
  return Napi::Number::New(call.Env(), integerPower(base, Argument(call[1], "exponent").integer()));
}

}  // namespace
}  // namespace tritium
