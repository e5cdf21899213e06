// The kernel's interfaces for Landlock, seccomp notifications and openat2, which older headers lack.
#pragma once

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>

#include <cstdint>

namespace guard::kernel {

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
constexpr uint32_t kArchitecture = 0;  // The broker then gets no call, and the probe fails.
#endif

// These system calls have the same numbers on both architectures.
constexpr int kOpenat2 = 437;
constexpr int kCreateRuleset = 444;
constexpr int kAddRule = 445;
constexpr int kRestrictSelf = 446;

// The start of what rt_sigaction takes.
struct SignalAction {
  uint64_t handler, flags;
};

struct OpenHow {
  uint64_t flags, mode, resolve;
};
constexpr uint64_t kResolveNoMagicLinks = 0x02;
constexpr uint64_t kResolveInRoot = 0x10;

struct __attribute__((packed)) PathBeneath {
  uint64_t rights;
  int32_t fd;
};
constexpr unsigned kRulesetVersion = 1;
constexpr int kPathBeneathRule = 1;

enum Right : uint64_t {
  kWriteFile = 1 << 1,
  kReadFile = 1 << 2,
  kReadFolder = 1 << 3,
  kRemoveFolder = 1 << 4,
  kRemoveFile = 1 << 5,
  kMakeFolder = 1 << 7,
  kMakeFile = 1 << 8,
  kMakePipe = 1 << 10,
  kMakeSymlink = 1 << 12,
  kRefer = 1 << 13,     // Since version 2.
  kTruncate = 1 << 14,  // Since version 3.
};

struct Notification {
  uint64_t id;
  uint32_t thread, flags;
  seccomp_data call;
};
struct Response {
  uint64_t id;
  int64_t value;
  int32_t error;
  uint32_t flags;
};
struct AddedFile {
  uint64_t id;
  uint32_t flags, source, target, target_flags;
};
constexpr unsigned kNewListener = 1 << 3;
constexpr unsigned kWaitKillable = 1 << 5;
constexpr uint32_t kNotify = 0x7fc00000;
constexpr uint32_t kContinue = 1;
constexpr unsigned long kSyncWakeUp = 1;
constexpr unsigned long kReceive = _IOWR('!', 0, Notification);
constexpr unsigned long kSend = _IOWR('!', 1, Response);
constexpr unsigned long kIsWaiting = _IOW('!', 2, uint64_t);
constexpr unsigned long kAddFile = _IOW('!', 3, AddedFile);
constexpr unsigned long kSetFlags = _IOW('!', 4, uint64_t);

}  // namespace guard::kernel
