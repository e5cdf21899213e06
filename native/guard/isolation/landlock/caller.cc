#include "caller.h"

#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "../../system.h"

namespace guard {
namespace {

// Most paths are shorter, and so cost less to copy.
constexpr size_t kShortPathBytes = 256;

// The numbers on one line of /proc/PID/status.
std::vector<unsigned> StatusField(const std::string& status, const std::string& name, int base = 10) {
  std::vector<unsigned> numbers;
  const size_t start = status.find("\n" + name + ":");
  if (start == std::string::npos) return numbers;
  const char* rest = &status[start + name.size() + 2];
  for (char* end = nullptr; *(rest += std::strspn(rest, " \t")) != '\n'; rest = end) {
    numbers.push_back(static_cast<unsigned>(std::strtoul(rest, &end, base)));
    if (end == rest) return {};
  }
  return numbers;
}

// Gives this thread alone the identity with which it uses files, for as long as the object lives.
class FileIdentity {
 public:
  FileIdentity(uid_t user, gid_t group, const std::vector<gid_t>& groups)
      : own_groups_(getgroups(0, nullptr)) {
    Checked(getgroups(static_cast<int>(own_groups_.size()), own_groups_.data()), "getgroups");
    // glibc's setgroups would change every thread.
    Checked(static_cast<int>(syscall(SYS_setgroups, groups.size(), groups.data())), "setgroups");
    setfsgid(group);
    setfsuid(user);
  }
  ~FileIdentity() {
    setfsuid(geteuid());
    setfsgid(getegid());
    syscall(SYS_setgroups, own_groups_.size(), own_groups_.data());
  }

 private:
  std::vector<gid_t> own_groups_;
};

}  // namespace

size_t Caller::Read(uint64_t address, void* buffer, size_t size) const {
  const iovec here{buffer, size}, there{reinterpret_cast<void*>(address), size};
  return std::max<ssize_t>(0, process_vm_readv(thread(), &here, 1, &there, 1, 0));
}

void Caller::Write(uint64_t address, void* buffer, size_t size) const {
  const iovec here{buffer, size}, there{reinterpret_cast<void*>(address), size};
  if (IsWaiting()) process_vm_writev(thread(), &here, 1, &there, 1, 0);
}

std::string Caller::ReadPath(uint64_t address) const {
  char text[PATH_MAX];
  for (const size_t size : {kShortPathBytes, sizeof text}) {
    if (std::memchr(text, '\0', Read(address, text, size)) != nullptr) return text;
  }
  return "";
}

void Caller::ActAs(const std::function<void(mode_t umask)>& action) const {
  const std::string process = "/proc/" + std::to_string(thread());
  const std::string status = ReadFile(process + "/status");
  const auto mask = StatusField(status, "Umask", 8);
  const auto users = StatusField(status, "Uid"), groups = StatusField(status, "Gid");
  if (mask.size() != 1 || users.size() != 4 || groups.size() != 4) return;
  if (LinkTarget(AT_FDCWD, process + "/root") != "/" || !IsWaiting()) return;

  std::optional<FileIdentity> identity;
  if (users.back() != geteuid() || groups.back() != getegid()) {
    identity.emplace(users.back(), groups.back(), StatusField(status, "Groups"));
  }
  action(mask[0]);
}

void Caller::Return(long result) { Answer(0, result < 0 ? errno : 0, 0); }

void Caller::Fail(int error) { Answer(0, error, 0); }

// The guard's copy is closed before the caller goes on, since it would keep a lock held or a program busy.
void Caller::ReturnFile(Fd file, bool closes_on_exec) {
  const kernel::AddedFile added{notification_.id, 0, static_cast<uint32_t>(file.get()), 0,
                                closes_on_exec ? uint32_t{O_CLOEXEC} : 0};
  const int number = ioctl(listener_, kernel::kAddFile, &added);
  const int error = number < 0 ? errno : 0;
  file = Fd();
  Answer(std::max(number, 0), error, 0);
}

void Caller::Finish() {
  if (!is_answered_) Answer(0, 0, kernel::kContinue);
}

bool Caller::IsWaiting() const { return ioctl(listener_, kernel::kIsWaiting, &notification_.id) == 0; }

void Caller::Answer(int64_t value, int error, uint32_t flags) {
  kernel::Response response{notification_.id, value, -error, flags};
  ioctl(listener_, kernel::kSend, &response);
  is_answered_ = true;
}

}  // namespace guard
