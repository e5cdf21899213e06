// The addon's calibration functions: the ladder's, in the order in which they must be called, and then those
// for block grids.
#pragma once

#include "addon/handles.h"
#include "addon/parse.h"

namespace tritium {
namespace {

constexpr size_t kMaxCalibrationTokens = size_t{1} << 24;

Napi::Value loadCalibrator(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const size_t length = Argument(call[2], "length").integer(1, kMaxCalibrationTokens);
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
  return startOnModel(call, [=](Processor&, Model& model) {
    model.observer().observe(tokens, draws);
    return Job::Reply();
  });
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

struct CalibratorOptions {
  explicit CalibratorOptions(const Argument& options)
      : length(options["seqLen"].integer(1, kMaxCalibrationTokens)),
        compute(static_cast<Compute>(options["compute"].choice({"exact", "fast"}))) {}

  size_t length;
  Compute compute;
};

Napi::Value loadBlockCalibrator(const Call& call) {
  const ModelSource source = parseModel({call[1], "model"});
  const CalibratorOptions options({call[2], "options"});
  return startLoad(call, [=](Processor& processor, Model& model) {
    model.calibratingBlocks =
        std::make_unique<BlockCalibrator>(processor, source, options.length, options.compute);
  });
}

Napi::Value blockCalibratorBytes(const Call& call) {
  const auto engine = Argument(call[0], "engine").handle<Engine>(kEngineTag);
  const CalibratorOptions options({call[2], "options"});
  const size_t bytes = BlockCalibrator::peakBytes(engine->processor, parseModel({call[1], "model"}),
                                                  options.length, options.compute);
  return Napi::Number::New(call.Env(), static_cast<double>(bytes));
}

Napi::Value estimateDamage(const Call& call) {
  const size_t matrix = Argument(call[1], "matrix").integer();
  const auto grids = Argument(call[2], "grids").list(parseGrid);
  return startOnModel(call, [=](Processor&, Model& model) {
    return Job::Reply([damages = model.blockCalibrator().estimateDamage(matrix, grids)](Napi::Env env) {
      Napi::Array reply = Napi::Array::New(env);
      for (const double damage : damages) reply[reply.Length()] = damage;
      return reply;
    });
  });
}

Napi::Value writeBlocks(const Call& call) {
  const size_t matrix = Argument(call[1], "matrix").integer();
  const Argument encoding(call[2], "encoding");
  const BlockGrid grid = parseGrid(encoding["grid"]);
  const bool hasRemainders = encoding["hasRemainders"].boolean();
  const FilePosition target = parsePosition({call[3], "target"});
  return startOnModel(call, [=](Processor&, Model& model) {
    model.blockCalibrator().quantise(matrix, grid, target, hasRemainders);
    return Job::Reply();
  });
}

Napi::Value writeNorms(const Call& call) {
  const auto targets = Argument(call[1], "targets").list(parsePosition);
  return startOnModel(call, [=](Processor&, Model& model) {
    model.blockCalibrator().writeNorms(targets);
    return Job::Reply();
  });
}

}  // namespace
}  // namespace tritium
