#pragma once

#include <string_view>

namespace guard {

// Signals every living descendant of this process, and nothing else. As a subreaper, the guard stays
// an ancestor of processes that call setsid or lose their parent.
// Those whose program has the name `spared` are passed over, and it returns whether there was one.
bool SignalDescendants(int signal, std::string_view spared = {});

}  // namespace guard
