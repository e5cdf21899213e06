// The system calls that the broker performs for a stage: those on a path that is not hidden, but that no rule
// grants. All others go on to Landlock, so a stage gains nothing by changing a path while it is checked.
#pragma once

#include <linux/filter.h>

#include <vector>

#include "caller.h"
#include "rules.h"
#include "spares.h"

namespace guard {

// The seccomp filter that sends those calls to the broker.
std::vector<sock_filter> BrokerFilter();

// Performs and answers the call, if it is one of them.
void ServeCall(Caller& caller, const Rules& rules, Spares& spares);

}  // namespace guard
