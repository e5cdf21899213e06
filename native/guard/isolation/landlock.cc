#include "landlock.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../system.h"
#include "landlock/broker.h"
#include "landlock/calls.h"

namespace guard {
namespace {

// Version 2 allows a rename from one folder to another. It came with Linux 5.19, as did kWaitKillable.
constexpr int kMinVersion = 2;

// With these, root could read the memory or environment of any process, past Landlock.
constexpr int kPerfmon = 38, kBpf = 39;
constexpr int kDroppedCapabilities[] = {CAP_SYS_ADMIN, CAP_SYS_MODULE, CAP_SYS_RAWIO, kPerfmon, kBpf};

// Under NoNewPrivileges, no exec brings them back.
void DropCapabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct halves[2]{};
  Checked(static_cast<int>(syscall(SYS_capget, &header, halves)), "capget");
  for (const int capability : kDroppedCapabilities) {
    auto& [effective, permitted, inheritable] = halves[CAP_TO_INDEX(capability)];
    for (__u32* set : {&effective, &permitted, &inheritable}) *set &= ~CAP_TO_MASK(capability);
  }
  Checked(static_cast<int>(syscall(SYS_capset, &header, halves)), "capset");
}

enum TrialResult { kWorks, kCannotEnter, kNotHidden, kNotBrokered };

// No rule grants the root folder, so only the broker can open it.
TrialResult Try(const Landlock& landlock) try {
  landlock.Enter();
  if (open("/proc", O_RDONLY) >= 0) return kNotHidden;
  return open("/", O_RDONLY) >= 0 ? kWorks : kNotBrokered;
} catch (const std::system_error&) {
  return kCannotEnter;
}

}  // namespace

struct Landlock::Parts {
  Parts(const Sandbox& sandbox, const std::string& own_folder)
      : rules(sandbox.hidden, sandbox.exposed), spares(rules, own_folder) {}

  Rules rules;
  Spares spares;
};

Landlock::Landlock(const Sandbox& sandbox, const std::string& own_folder)
    : parts_(std::make_shared<Parts>(sandbox, own_folder)),
      broker_(
          StartBroker([parts = parts_](Caller& caller) { ServeCall(caller, parts->rules, parts->spares); })) {
}

Landlock::~Landlock() { parts_->spares.Remove(); }

void Landlock::Enter() const {
  parts_->rules.RestrictThisProcess();
  DropCapabilities();
  std::vector<sock_filter> filter = BrokerFilter();
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  // Once the broker has a call, no signal may interrupt it: restarted, the call would be performed twice.
  // Without the last flag, some kernels slow the whole stage down with mitigations meant for browsers.
  const unsigned flags = kernel::kNewListener | kernel::kWaitKillable | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  const Fd listener(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
  Checked(listener.get(), "seccomp");
  SendListener(broker_, listener);
}

std::optional<std::string> WhyNoLandlock() try {
  const int version = LandlockVersion();
  if (version < 0) return errno == EOPNOTSUPP ? "Landlock is turned off" : "Landlock is not available";
  if (version < kMinVersion) return "Landlock is older than that of Linux 5.19";
  const Landlock landlock({{"/proc"}, {}, {}}, "");
  const pid_t child = Checked(fork(), "fork");
  if (child == 0) _exit(Try(landlock));
  int status = 0;
  Checked(waitpid(child, &status, 0), "waitpid");
  if (status == 0) return {};
  if (WEXITSTATUS(status) == kNotHidden) return "Landlock does not hide files";
  if (WEXITSTATUS(status) == kNotBrokered)
    return "Landlock needs openat2 and process_vm_readv, which are forbidden";
  return "Landlock needs a seccomp listener, which is forbidden or already taken";
} catch (const std::system_error& error) {
  return std::string("Landlock failed: ") + error.what();
}

}  // namespace guard
