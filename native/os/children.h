// Starts and reaps programs. Node's own spawn forks, at a cost that grows with the daemon's memory.
#pragma once

#include <napi.h>

// startDetached(argv, environment, folder, fds): the pid of a session's leader, whose descriptor N is fds[N].
Napi::Value StartDetached(const Napi::CallbackInfo& info);

// reap(pid): whether that child has exited. Never blocks.
Napi::Value Reap(const Napi::CallbackInfo& info);
