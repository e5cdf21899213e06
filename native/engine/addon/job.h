#pragma once

#include <napi.h>

#include <exception>
#include <functional>
#include <new>
#include <utility>

#include "support/failure.h"

namespace tritium {

// Converts a C++ exception to a JavaScript error. An expected failure carries its `kind`.
inline Napi::Error toError(Napi::Env env, const std::exception_ptr& exception) {
  const auto expected = [env](const Failure& failure) {
    Napi::Error error = Napi::Error::New(env, failure.what());
    error.Set("kind", failure.kind());
    return error;
  };
  try {
    std::rethrow_exception(exception);
  } catch (const Napi::Error& error) {
    return error;
  } catch (const Failure& failure) {
    return expected(failure);
  } catch (const std::bad_alloc&) {
    return expected(Failure::stage("the engine ran out of memory; free some, or use a smaller model"));
  } catch (const std::exception& defect) {
    return Napi::Error::New(env, defect.what());
  }
}

// Work that runs off the JavaScript thread and settles a promise.
class Job : public Napi::AsyncWorker {
 public:
  // Builds the promise's value, back on the JavaScript thread. Empty for undefined.
  using Reply = std::function<Napi::Value(Napi::Env)>;
  using Work = std::function<Reply()>;

  // The call's arguments stay alive until the work is done.
  static Napi::Value start(const Napi::CallbackInfo& call, Work work) {
    auto* job = new Job(call, std::move(work));  // It deletes itself.
    job->Queue();
    return job->outcome_.Promise();
  }

 private:
  Job(const Napi::CallbackInfo& call, Work work)
      : AsyncWorker(call.Env(), "tritium engine"), work_(std::move(work)), outcome_(call.Env()) {
    Napi::Array arguments = Napi::Array::New(call.Env());
    for (uint32_t index = 0; index < call.Length(); ++index) arguments[index] = call[index];
    arguments_ = Napi::Persistent(arguments);
  }

  void Execute() override {
    try {
      reply_ = work_();
    } catch (...) {
      exception_ = std::current_exception();
    }
  }

  void OnOK() override {
    if (exception_) return outcome_.Reject(toError(Env(), exception_).Value());
    outcome_.Resolve(reply_ ? reply_(Env()) : Env().Undefined());
  }

  Work work_;
  Reply reply_;
  std::exception_ptr exception_;
  Napi::Promise::Deferred outcome_;
  Napi::Reference<Napi::Array> arguments_;
};

}  // namespace tritium
