// Threads of the guard that answer a stage's seccomp notifications. They are not a process of their own,
// since Yama lets only an ancestor read the stage's memory. They end with the guard.
#pragma once

#include <functional>

#include "caller.h"
#include "files.h"

namespace guard {

// Returns a socket. For each listener that is sent to it, `serve` gets the calls, on several threads at once.
Fd StartBroker(std::function<void(Caller&)> serve);

void SendListener(const Fd& socket, const Fd& listener);

}  // namespace guard
