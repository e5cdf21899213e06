#include "settings.h"

#include <sys/stat.h>

#include "arguments.h"
#include "resources.h"

namespace {

// A limit that a JavaScript number cannot hold is reported as unlimited.
Napi::Value LimitValue(Napi::Env env, rlim_t limit) {
  if (limit >= (rlim_t{1} << 53)) return env.Null();
  return Napi::Number::New(env, static_cast<double>(limit));
}

Napi::Object Limits(Napi::Env env) {
  Napi::Object limits = Napi::Object::New(env);
  for (const auto& [name, resource] : kLimits) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    Napi::Array pair = Napi::Array::New(env);
    pair.Set(0U, LimitValue(env, limit.rlim_cur));
    pair.Set(1U, LimitValue(env, limit.rlim_max));
    limits.Set(name, pair);
  }
  return limits;
}

Napi::Array Cpus(Napi::Env env) {
  CpuSet set{};
  if (sched_getaffinity(0, sizeof set, set.data()) != 0) throw SystemError(env, "sched_getaffinity");
  Napi::Array cpus = Napi::Array::New(env);
  for (unsigned cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof set, set.data())) cpus.Set(cpus.Length(), cpu);
  }
  return cpus;
}

}  // namespace

Napi::Value ProcessSettings(const Napi::CallbackInfo& info) {
  // The umask can be read only by setting it, so a strict one is set briefly.
  const mode_t mask = umask(077);
  umask(mask);
  Napi::Object settings = Napi::Object::New(info.Env());
  settings.Set("umask", mask);
  settings.Set("niceness", getpriority(PRIO_PROCESS, 0));
  settings.Set("cpus", Cpus(info.Env()));
  settings.Set("limits", Limits(info.Env()));
  return settings;
}
