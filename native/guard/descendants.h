#pragma once

namespace guard {

// Signals every living descendant of this process, and nothing else. As a subreaper, the guard stays
// an ancestor of processes that call setsid or lose their parent.
void SignalDescendants(int signal);

}  // namespace guard
