#pragma once

#include <napi.h>

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tritium {

// A JavaScript value with checked conversions. A failed check throws an input error that gives its name.
class Argument {
 public:
  static constexpr size_t kMaxInteger = (size_t{1} << 53) - 1;

  Argument(Napi::Value value, std::string name) : value_(value), name_(std::move(name)) {}

  bool isAbsent() const { return value_.IsUndefined(); }
  bool isNull() const { return value_.IsNull(); }
  Argument operator[](const std::string& key) const;
  std::vector<std::string> keys() const;

  bool boolean() const;
  double finite() const;
  // Rounds to f32, then checks the bounds.
  float float32(float min, float max) const;
  size_t integer(size_t min = 0, size_t max = kMaxInteger) const;
  std::string text() const;
  // Returns the index of the string among `options`.
  size_t choice(std::initializer_list<const char*> options) const;
  // Returns a view of a Float32Array, which the caller must keep alive.
  std::span<float> floats() const;

  template <typename Convert>
  auto list(Convert convert) const {
    if (!value_.IsArray()) refuse("an array");
    const auto array = value_.As<Napi::Array>();
    std::vector<decltype(convert(*this))> items;
    for (uint32_t index = 0; index < array.Length(); ++index) {
      items.push_back(convert(Argument(array.Get(index), name_ + "[" + std::to_string(index) + "]")));
    }
    return items;
  }

  // Unwraps a handle that `wrapHandle` made with the same tag.
  template <typename Target>
  std::shared_ptr<Target> handle(const napi_type_tag& tag) const {
    using External = Napi::External<std::shared_ptr<Target>>;
    if (!value_.IsExternal() || !value_.As<External>().CheckTypeTag(&tag)) refuse("a handle of this engine");
    return *value_.As<External>().Data();
  }

  [[noreturn]] void refuse(const std::string& expectation) const;

 private:
  Napi::Object object() const;

  Napi::Value value_;
  std::string name_;
};

template <typename Target>
Napi::Value wrapHandle(Napi::Env env, std::shared_ptr<Target> target, const napi_type_tag& tag) {
  using Pointer = std::shared_ptr<Target>;
  auto external = Napi::External<Pointer>::New(env, new Pointer(std::move(target)),
                                               [](Napi::Env, Pointer* pointer) { delete pointer; });
  external.TypeTag(&tag);
  return external;
}

}  // namespace tritium
