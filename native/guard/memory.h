#pragma once

#include <cstdint>

namespace guard {

// How many processes of this one's cgroup the kernel has killed for lack of memory, or 0 if it does not say.
int64_t OutOfMemoryKills();

}  // namespace guard
