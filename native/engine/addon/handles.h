// The objects behind JavaScript's handles, and helpers that start asynchronous jobs on them.
#pragma once

#include <memory>
#include <mutex>

#include "addon/argument.h"
#include "addon/job.h"
#include "calibration/block_calibrator.h"
#include "calibration/calibrator.h"
#include "model/batch_sampler.h"
#include "model/fixed_model.h"
#include "training/student.h"

namespace tritium {

using Call = Napi::CallbackInfo;

constexpr napi_type_tag kEngineTag = {0x7472697469756d00, 0x656e67696e650001};
constexpr napi_type_tag kModelTag = {0x7472697469756d00, 0x6d6f64656c000001};

struct Engine {
  Engine(const std::string& instructionSet, size_t threads) : processor(instructionSet, threads) {}

  Processor processor;
  // Locked for the whole of each job. It guards the thread pool and every model of this engine.
  std::mutex mutex;
};

// A loaded model. Exactly one of the unique pointers is set until it is closed.
struct Model {
  std::shared_ptr<Engine> engine;
  std::unique_ptr<FixedModel> fixed;
  // The batch that `fixed` is continuing, if any.
  std::unique_ptr<BatchSampler> batch;
  std::unique_ptr<Student> training;
  std::unique_ptr<Calibrator> calibrating;
  std::unique_ptr<BlockCalibrator> calibratingBlocks;

  Student& student() const {
    if (!training) throw std::logic_error("this model is closed, or is not a student");
    return *training;
  }
  Calibrator& calibrator() const {
    if (!calibrating) throw std::logic_error("this model is closed, or is not a calibrator");
    return *calibrating;
  }
  BlockCalibrator& blockCalibrator() const {
    if (!calibratingBlocks) throw std::logic_error("this model is closed, or is not a block calibrator");
    return *calibratingBlocks;
  }
  Observer& observer() const {
    return calibratingBlocks ? calibratingBlocks->observer() : calibrator().observer();
  }
  const Decoder& decoder() const { return fixed ? fixed->decoder() : student().decoder(); }
};

// Starts `load(processor, model)` on the engine in the first argument, and replies with the model.
template <typename Load>
Napi::Value startLoad(const Call& call, Load load) {
  return Job::start(call, [load, engine = Argument(call[0], "engine").handle<Engine>(kEngineTag)] {
    const std::lock_guard lock(engine->mutex);
    const auto model = std::make_shared<Model>();
    model->engine = engine;
    load(engine->processor, *model);
    return Job::Reply([model](Napi::Env env) { return wrapHandle(env, model, kModelTag); });
  });
}

// Starts `work(processor, model)` on the model in the first argument.
template <typename Work>
Napi::Value startOnModel(const Call& call, Work work) {
  return Job::start(call, [work, model = Argument(call[0], "model").handle<Model>(kModelTag)] {
    const std::lock_guard lock(model->engine->mutex);
    return work(model->engine->processor, *model);
  });
}

}  // namespace tritium
