#include "inotify.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>

#include "arguments.h"

Napi::Value InotifyOpen(const Napi::CallbackInfo& info) {
  return Napi::Number::New(info.Env(), inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
}

Napi::Value InotifyAdd(const Napi::CallbackInfo& info) {
  const auto bytes = info[1].As<Napi::Buffer<char>>();
  const std::string path(bytes.Data(), bytes.Length());
  // Several callers may watch one file, each for its own events.
  const uint32_t mask = static_cast<uint32_t>(IntegerArgument(info, 2)) | IN_MASK_ADD;
  return Napi::Number::New(info.Env(), inotify_add_watch(IntegerArgument(info, 0), path.c_str(), mask));
}

Napi::Value InotifyHasEvents(const Napi::CallbackInfo& info) {
  int bytes = 0;
  if (ioctl(IntegerArgument(info, 0), FIONREAD, &bytes) != 0) throw SystemError(info.Env(), "ioctl");
  return Napi::Boolean::New(info.Env(), bytes > 0);
}

void InotifyRemove(const Napi::CallbackInfo& info) {
  inotify_rm_watch(IntegerArgument(info, 0), IntegerArgument(info, 1));
}
