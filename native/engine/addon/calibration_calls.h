// The addon's calibration functions, in the order in which they must be called.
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

}  // namespace
}  // namespace tritium
