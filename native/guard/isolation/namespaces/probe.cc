#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstring>
#include <stdexcept>

#include "../namespaces.h"
#include "descriptor.h"

namespace guard {
namespace {

bool SysctlIs(const std::string& name, char value) {
  return ReadFile("/proc/sys/" + name) == std::string{value, '\n'};
}

// Ubuntu lets unshare succeed and denies the steps after it, so the child takes them all.
std::optional<std::string> TryInChild() {
  int ends[2];
  Checked(pipe2(ends, O_CLOEXEC), "pipe");
  const pid_t child = Checked(fork(), "fork");
  if (child == 0) {
    try {
      Checked(chdir("/"), "chdir");
      EnterNamespaces({.hidden = {"/dev/zero", "/sys"}, .exposed = {}, .mounts = {}});
      // An emulated kernel may accept every call and still not enforce the result.
      if (open("/dev/zero", O_RDONLY) >= 0 || errno != EACCES)
        throw std::runtime_error("mounts hide nothing");
      _exit(0);
    } catch (const std::exception& error) {
      _exit(write(ends[1], error.what(), std::strlen(error.what())) < 0 ? 2 : 1);
    }
  }
  close(ends[1]);
  char message[200];
  const ssize_t length = read(ends[0], message, sizeof message);
  close(ends[0]);
  int status = 0;
  Checked(waitpid(child, &status, 0), "waitpid");
  if (status == 0) return {};
  return length > 0 ? std::string(message, length) : "the attempt was killed";
}

}  // namespace

std::optional<std::string> WhyNoNamespaces() {
  const std::optional<std::string> failure = TryInChild();
  if (!failure) return {};
  const bool is_unshare = failure->starts_with("unshare");
  const bool is_denied =
      failure->ends_with(std::strerror(EPERM)) || failure->ends_with(std::strerror(EACCES));
  if (SysctlIs("user/max_user_namespaces", '0')) {
    return "user namespaces are turned off (user.max_user_namespaces is 0)";
  }
  if (SysctlIs("user/max_mnt_namespaces", '0')) {
    return "mount namespaces are turned off (user.max_mnt_namespaces is 0)";
  }
  if (is_unshare && geteuid() != 0 && SysctlIs("kernel/unprivileged_userns_clone", '0')) {
    return "only root may create user namespaces (kernel.unprivileged_userns_clone is 0)";
  }
  if ((is_unshare || failure->ends_with("killed")) && prctl(PR_GET_SECCOMP) > 0) {
    return "a seccomp filter forbids user namespaces, as in a Docker container or a restricted service";
  }
  if (is_denied && SysctlIs("kernel/apparmor_restrict_unprivileged_userns", '1')) {
    return "AppArmor restricts user namespaces (kernel.apparmor_restrict_unprivileged_userns is 1)";
  }
  return "user namespaces do not work here (" + *failure + ")";
}

}  // namespace guard
