// Isolation by a user namespace and a mount namespace. Process ids and the network stay shared.
#pragma once

#include <optional>
#include <string>

#include "sandbox.h"

namespace guard {

// Moves this process, which must have one thread, into the sandbox. Throws if any part of that fails.
void EnterNamespaces(const Sandbox& sandbox);

// Tries that in a child process. Returns why it fails, in words for the user.
std::optional<std::string> WhyNoNamespaces();

}  // namespace guard
