// Usage: forbid FEATURE[,FEATURE...] COMMAND...
// Runs a command, and all that it starts, as on a machine that lacks those kernel features.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr unsigned kClone3 = 435;
constexpr unsigned kLandlockCalls[] = {444, 445, 446};
constexpr unsigned kNewListener = 1 << 3;

std::vector<sock_filter> filter;

void Refuse(unsigned call, unsigned error) {
  filter.insert(filter.end(), {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)});
}

void RefuseFlags(unsigned call, unsigned argument, unsigned flags, unsigned error) {
  const unsigned offset = offsetof(seccomp_data, args) + 8 * argument;
  filter.insert(filter.end(),
                {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset),
                 BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, 1),
                 BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)});
}

void Forbid(const std::string& feature) {
  if (feature == "namespaces") {
    // As in Docker's default profile: a filter cannot read the flags of clone3, so that call is missing.
    RefuseFlags(SYS_unshare, 0, CLONE_NEWUSER | CLONE_NEWNS, EPERM);
    RefuseFlags(SYS_clone, 0, CLONE_NEWUSER | CLONE_NEWNS, EPERM);
    Refuse(kClone3, ENOSYS);
    for (const unsigned call : {SYS_mount, SYS_umount2, SYS_setns}) Refuse(call, EPERM);
  } else if (feature == "landlock") {
    for (const unsigned call : kLandlockCalls) Refuse(call, ENOSYS);
  } else if (feature == "notifications") {
    RefuseFlags(SYS_seccomp, 1, kNewListener, EINVAL);
  } else {
    std::fprintf(stderr, "forbid: unknown feature %s\n", feature.c_str());
    std::exit(2);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  std::istringstream features(argv[1]);
  for (std::string feature; std::getline(features, feature, ',');) Forbid(feature);
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  // Root needs no NoNewPrivileges for a filter, and so keeps sudo.
  if (geteuid() != 0) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) execvp(argv[2], argv + 2);
  std::perror("forbid");
  return 127;
}
