#include "addon/argument.h"

#include <cmath>
#include <cstdio>

#include "support/failure.h"

namespace tritium {

void Argument::refuse(const std::string& expectation) const {
  throw Failure::input("the engine cannot use " + name_ + "; it must be " + expectation);
}

Napi::Object Argument::object() const {
  if (!value_.IsObject()) refuse("an object");
  return value_.As<Napi::Object>();
}

Argument Argument::operator[](const std::string& key) const { return {object().Get(key), name_ + "." + key}; }

std::vector<std::string> Argument::keys() const {
  return Argument(object().GetPropertyNames(), name_).list([](const Argument& key) { return key.text(); });
}

bool Argument::boolean() const {
  if (!value_.IsBoolean()) refuse("true or false");
  return value_.As<Napi::Boolean>();
}

double Argument::finite() const {
  const double number = value_.IsNumber() ? value_.As<Napi::Number>().DoubleValue() : NAN;
  if (!std::isfinite(number)) refuse("a finite number");
  return number;
}

float Argument::float32(float min, float max) const {
  const float number = static_cast<float>(finite());
  if (number >= min && number <= max) return number;
  char range[80];
  std::snprintf(range, sizeof range, "from %.8g to %.8g", min, max);
  refuse(range);
}

size_t Argument::integer(size_t min, size_t max) const {
  const double number = value_.IsNumber() ? value_.As<Napi::Number>().DoubleValue() : NAN;
  const bool inRange = number >= static_cast<double>(min) && number <= static_cast<double>(max);
  if (inRange && number == std::floor(number)) return static_cast<size_t>(number);
  refuse("an integer from " + std::to_string(min) + " to " + std::to_string(max));
}

std::string Argument::text() const {
  if (!value_.IsString()) refuse("a string");
  std::string result = value_.As<Napi::String>();
  if (result.find('\0') != std::string::npos) refuse("free of NUL characters");
  return result;
}

size_t Argument::choice(std::initializer_list<const char*> options) const {
  const std::string given = text();
  std::string listed;
  for (size_t index = 0; index < options.size(); ++index) {
    if (given == options.begin()[index]) return index;
    listed += std::string(index == 0 ? "" : ", ") + options.begin()[index];
  }
  refuse("one of " + listed);
}

std::span<float> Argument::floats() const {
  if (!value_.IsTypedArray() || value_.As<Napi::TypedArray>().TypedArrayType() != napi_float32_array) {
    refuse("a Float32Array");
  }
  auto array = value_.As<Napi::Float32Array>();
  return {array.Data(), array.ElementLength()};
}

}  // namespace tritium
