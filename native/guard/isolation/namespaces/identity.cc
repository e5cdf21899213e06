#include "identity.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <vector>

#include "descriptor.h"

namespace guard {
namespace {

struct IdRange {
  uint32_t first;
  uint32_t count;
};

constexpr uint64_t Bit(int capability) { return uint64_t{1} << capability; }

uint64_t PermittedCapabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct halves[2]{};
  Checked(static_cast<int>(syscall(SYS_capget, &header, halves)), "capget");
  return uint64_t{halves[1].permitted} << 32 | halves[0].permitted;
}

// The ids that exist for this process. In a rootless container they are only some.
std::vector<IdRange> ReadIds(const std::string& path) {
  std::vector<IdRange> ranges;
  std::istringstream lines(ReadFile(path));
  for (uint32_t first = 0, outside = 0, count = 0; lines >> first >> outside >> count;) {
    ranges.push_back({first, count});
  }
  return ranges;
}

std::string MapToThemselves(const std::vector<IdRange>& ranges) {
  std::ostringstream map;
  for (const auto& [first, count] : ranges) {
    if (count > 0) map << first << ' ' << first << ' ' << count << '\n';
  }
  return map.str();
}

bool WriteSetting(const Descriptor& process, const char* name, const std::string& text) {
  const int file = openat(process.fd(), name, O_WRONLY | O_CLOEXEC);
  return file >= 0 && write(file, text.data(), text.size()) == std::ssize(text) && close(file) == 0;
}

// Only a process that stays outside a namespace may map more ids than its own, so a child writes the maps.
void UnshareWithMaps(int flags, const std::string& user_map, const std::string& group_map) {
  const Descriptor process("/proc/self");
  int ends[2];
  Checked(pipe2(ends, O_CLOEXEC), "pipe");
  const pid_t child = Checked(fork(), "fork");
  if (child == 0) {
    close(ends[1]);
    char ignored = 0;
    const bool is_mapped = read(ends[0], &ignored, 1) == 0 && WriteSetting(process, "uid_map", user_map) &&
                           WriteSetting(process, "gid_map", group_map);
    _exit(is_mapped ? 0 : errno);
  }
  const int unshare_error = unshare(flags) == 0 ? 0 : errno;
  close(ends[0]);
  close(ends[1]);
  int status = 0;
  Checked(waitpid(child, &status, 0), "waitpid");
  if (unshare_error != 0) throw std::system_error(unshare_error, std::generic_category(), "unshare");
  if (status != 0) throw std::system_error(WEXITSTATUS(status), std::generic_category(), "write uid_map");
}

}  // namespace

Identity::Identity()
    : uid_(geteuid()),
      gid_(getegid()),
      cover_group_(gid_),
      capabilities_(PermittedCapabilities()),
      user_map_(MapToThemselves({{uid_, 1}})),
      group_map_(MapToThemselves({{gid_, 1}})) {
  std::vector<IdRange> groups = ReadIds("/proc/self/gid_map");
  if (uid_ != 0 || groups.empty()) return;
  // Root's capabilities apply to a file only if its owner and group are mapped. The last group is left out.
  cover_group_ = groups.back().first + groups.back().count - 1;
  if (!KeepsOtherUsers()) return;
  user_map_ = MapToThemselves(ReadIds("/proc/self/uid_map"));
  group_map_ = MapToThemselves(groups);
  groups.back().count--;
  stage_group_map_ = MapToThemselves(groups);
}

void Identity::EnterNamespaces() const {
  if (KeepsOtherUsers()) return UnshareWithMaps(CLONE_NEWUSER | CLONE_NEWNS, user_map_, group_map_);
  Checked(unshare(CLONE_NEWUSER | CLONE_NEWNS), "unshare");
  const Descriptor process("/proc/self");
  const bool is_mapped = WriteSetting(process, "uid_map", user_map_) &&
                         WriteSetting(process, "setgroups", "deny") &&
                         WriteSetting(process, "gid_map", group_map_);
  Checked(is_mapped ? 0 : -1, "write uid_map");
}

void Identity::GiveUpMounting() const {
  // An ordinary user loses every capability at the next exec, and root gets those of the bounding set.
  uint64_t kept = uid_ == 0 ? capabilities_ : 0;
  if (KeepsOtherUsers()) {
    // The mounts belong to the outer user namespace, in which the inner one has no capability.
    UnshareWithMaps(CLONE_NEWUSER, user_map_, stage_group_map_);
  } else {
    kept &= ~(Bit(CAP_SYS_ADMIN) | Bit(CAP_DAC_OVERRIDE) | Bit(CAP_DAC_READ_SEARCH));
  }
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
    if (!(kept & Bit(capability))) Checked(prctl(PR_CAPBSET_DROP, capability), "drop a capability");
  }
}

}  // namespace guard
