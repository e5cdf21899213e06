// What every call of the addon shares: checked arguments, errors and owned descriptors.
#pragma once

#include <napi.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cmath>
#include <cstring>
#include <string>

inline Napi::Error SystemError(Napi::Env env, const char* call) {
  const int code = errno;
  Napi::Error error = Napi::Error::New(env, std::string(call) + ": " + std::strerror(code));
  error.Set("errno", Napi::Number::New(env, -code));
  return error;
}

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

// Rejects numbers out of range, which would wrap round to another descriptor, process or signal.
inline int ToInteger(const Napi::Value& value, const std::string& what) {
  const double number = value.As<Napi::Number>().DoubleValue();
  if (number >= 0 && number <= INT_MAX && number == std::floor(number)) return static_cast<int>(number);
  throw Napi::RangeError::New(value.Env(),
                              what + " must be a whole number from 0 to " + std::to_string(INT_MAX));
}

inline int IntegerArgument(const Napi::CallbackInfo& info, size_t index) {
  return ToInteger(info[index], "argument " + std::to_string(index + 1));
}

inline std::string StringArgument(const Napi::CallbackInfo& info, size_t index) {
  return info[index].As<Napi::String>().Utf8Value();
}
