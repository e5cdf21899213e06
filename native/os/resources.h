// The resource limits that a launch takes from its submitter, by the names that prlimit(1) gives them.
#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <array>

struct NamedLimit {
  const char* name;
  decltype(RLIMIT_AS) resource;
};

inline constexpr auto kLimits = std::to_array<NamedLimit>({
    {"as", RLIMIT_AS},
    {"core", RLIMIT_CORE},
    {"cpu", RLIMIT_CPU},
    {"data", RLIMIT_DATA},
    {"fsize", RLIMIT_FSIZE},
    {"locks", RLIMIT_LOCKS},
    {"memlock", RLIMIT_MEMLOCK},
    {"msgqueue", RLIMIT_MSGQUEUE},
    {"nice", RLIMIT_NICE},
    {"nofile", RLIMIT_NOFILE},
    {"nproc", RLIMIT_NPROC},
    {"rss", RLIMIT_RSS},
    {"rtprio", RLIMIT_RTPRIO},
    {"rttime", RLIMIT_RTTIME},
    {"sigpending", RLIMIT_SIGPENDING},
    {"stack", RLIMIT_STACK},
});

// One cpu_set_t holds 1,024 CPUs, and Linux allows 8,192.
using CpuSet = std::array<cpu_set_t, 8>;
inline constexpr unsigned kMaxCpus = 8 * CPU_SETSIZE;
