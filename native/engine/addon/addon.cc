// Exports the functions that the TypeScript side declares in engine/addon.ts. They are defined in headers, so
// that napi.h, which is slow to compile, is parsed fewer times at installation.
#include "addon/calibration_calls.h"
#include "addon/handles.h"
#include "addon/inference_calls.h"
#include "addon/training_calls.h"

namespace tritium {
namespace {

constexpr size_t kMaxThreads = 1024;

Napi::Value instructionSets(const Call& call) {
  Napi::Array names = Napi::Array::New(call.Env());
  for (const Kernels* kernels : availableKernels()) names[names.Length()] = kernels->name;
  return names;
}

Napi::Value createEngine(const Call& call) {
  const std::string instructionSet = Argument(call[0], "instructionSet").text();
  const size_t threads = Argument(call[1], "threads").integer(1, kMaxThreads);
  return wrapHandle(call.Env(), std::make_shared<Engine>(instructionSet, threads), kEngineTag);
}

Napi::Value closeModel(const Call& call) {
  return startOnModel(call, [](Processor&, Model& model) {
    model.batch.reset();
    model.fixed.reset();
    model.training.reset();
    model.calibrating.reset();
    model.calibratingBlocks.reset();
    return Job::Reply();
  });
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
  add("compare", compare);
  add("predict", predict);
  add("sample", sample);
  add("logitsAfter", logitsAfter);
  add("sampleNext", sampleNext);
  add("step", step);
  add("save", save);
  add("restore", restore);
  add("exportRows", exportRows);
  add("loadCalibrator", loadCalibrator);
  add("observe", observe);
  add("assessNext", assessNext);
  add("allocate", allocate);
  add("writeStart", writeStart);
  add("loadBlockCalibrator", loadBlockCalibrator);
  add("blockCalibratorBytes", blockCalibratorBytes);
  add("estimateDamage", estimateDamage);
  add("writeBlocks", writeBlocks);
  add("writeNorms", writeNorms);
  add("close", closeModel);
  add("adamw", adamw);
  add("power", power);
  return exports;
}

NODE_API_MODULE(tritium_engine, initialise)

}  // namespace
}  // namespace tritium
