// The functions that src/campaign/engine/addon.ts declares.
#include <algorithm>

#include "addon/handles.h"
#include "addon/parse.h"
#include "model/inference.h"

namespace tritium {
namespace {

constexpr size_t kMostThreads = 1024;
constexpr size_t kMostCalibrationTokens = size_t{1} << 24;

Job::Reply numberReply(double number) {
  return [number](Napi::Env env) { return Napi::Number::New(env, number); };
}

Napi::Value instructionSets(const Call& call) {
  Napi::Array names = Napi::Array::New(call.Env());
  for (const Kernels* kernels : availableKernels()) names[names.Length()] = kernels->name;
  return names;
}

Napi::Value createEngine(const Call& call) {
  const std::string instructionSet = Argument(call[0], "instructionSet").text();
  const size_t threads = Argument(call[1], "threads").integer(1, kMostThreads);
  return wrapHandle(call.Env(), std::make_shared<Engine>(instructionSet, threads), kEngineTag);
}

Napi::Value loadFixed(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const Argument naivePlanes(call[2], "naivePlanes");
  const size_t planes = naivePlanes.isAbsent() ? 0 : naivePlanes.integer(1, kMaxPlanes);
  return startLoad(call, [=](Processor& processor, Model& model) {
    model.fixed = std::make_unique<FixedModel>(processor, source, planes);
  });
}

Napi::Value loadStudent(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const TrainingSettings settings = parseSettings({call[2], "settings"});
  return startLoad(call, [=](Processor& processor, Model& model) {
    model.training = std::make_unique<Student>(processor, source, settings);
  });
}

Napi::Value studentBytes(const Call& call) {
  const auto engine = Argument(call[0], "engine").handle<Engine>(kEngineTag);
  const size_t bytes = Student::peakBytes(engine->processor, parseModel({call[1], "model"}).loaded(),
                                          parseSettings({call[2], "settings"}));
  return Napi::Number::New(call.Env(), static_cast<double>(bytes));
}

Napi::Value score(const Call& call) {
  const auto tokens = parseTokens({call[1], "tokens"});
  return startOnModel(call, [=](Processor& processor, Model& model) {
    return numberReply(scoreWindow(processor, model.decoder(), tokens));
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
  return startOnModel(call, [=](Processor&, Model& model) {
    if (!model.fixed) throw std::logic_error("this model is closed, or is a student");
    return Job::Reply([logits = model.fixed->logitsAfter(tokens)](Napi::Env env) {
      Napi::Float32Array reply = Napi::Float32Array::New(env, logits.size());
      std::ranges::copy(logits, reply.Data());
      return reply;
    });
  });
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
        [outcome = model.student().takeWindow({number, tokens, cached}, window, lr)](Napi::Env env) {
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

Napi::Value loadCalibrator(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const size_t length = Argument(call[2], "length").integer(1, kMostCalibrationTokens);
  return startLoad(call, [=](Processor& processor, Model& model) {
    model.calibrating = std::make_unique<Calibrator>(processor, source, length);
  });
}

template <typename Work>
Napi::Value startOnCalibrator(const Call& call, Work work) {
  return startOnModel(call, [work](Processor&, Model& model) {
    work(model.calibrator());
    return Job::Reply();
  });
}

Napi::Value observe(const Call& call) {
  const Argument window(call[1], "window");
  const auto tokens = parseTokens(window["tokens"]);
  const auto draws = parseDraws(window["draws"]);
  return startOnCalibrator(call, [=](Calibrator& calibrator) { calibrator.observe(tokens, draws); });
}

Napi::Value assessNext(const Call& call) {
  return startOnCalibrator(call, [](Calibrator& calibrator) { calibrator.assessNext(); });
}

Napi::Value allocate(const Call& call) {
  const size_t bytes = Argument(call[1], "matrixBytes").integer();
  return startOnCalibrator(call, [=](Calibrator& calibrator) { calibrator.allocate(bytes); });
}

Napi::Value writeStart(const Call& call) {
  const size_t matrix = Argument(call[1], "matrix").integer();
  const FilePosition target = parsePosition({call[2], "target"});
  return startOnCalibrator(call, [=](Calibrator& calibrator) { calibrator.write(matrix, target); });
}

Napi::Value closeModel(const Call& call) {
  return startOnModel(call, [](Processor&, Model& model) {
    model.fixed.reset();
    model.training.reset();
    model.calibrating.reset();
    return Job::Reply();
  });
}

// No window yields a chosen gradient, so AdamW's published values can only be checked directly.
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
  const float base = Argument(call[0], "base").single(0, 1);
  return Napi::Number::New(call.Env(), integerPower(base, Argument(call[1], "exponent").integer()));
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  const auto add = [&](const char* name, Napi::Value (*function)(const Call&)) {
    const auto guarded = [function](const Call& call) {
      try {
        return function(call);
      } catch (...) {
        throw toError(call.Env(), std::current_exception());
      }
    };
    exports[name] = Napi::Function::New(env, guarded, name);
  };
  add("instructionSets", instructionSets);
  add("createEngine", createEngine);
  add("loadFixed", loadFixed);
  add("loadStudent", loadStudent);
  add("studentBytes", studentBytes);
  add("score", score);
  add("predict", predict);
  add("sample", sample);
  add("logitsAfter", logitsAfter);
  add("step", step);
  add("save", save);
  add("restore", restore);
  add("exportRows", exportRows);
  add("loadCalibrator", loadCalibrator);
  add("observe", observe);
  add("assessNext", assessNext);
  add("allocate", allocate);
  add("writeStart", writeStart);
  add("close", closeModel);
  add("adamw", adamw);
  add("power", power);
  return exports;
}

NODE_API_MODULE(tritium_engine, initialise)

}  // namespace
}  // namespace tritium
