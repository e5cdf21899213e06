// Reads the settings that a process passes on to its children.
#pragma once

#include <napi.h>

// processSettings(): {umask, niceness, cpus, limits: {name: [soft, hard]}}, with null for no limit.
Napi::Value ProcessSettings(const Napi::CallbackInfo& info);
