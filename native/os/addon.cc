// The system calls that Node lacks: advisory locks, peer credentials, datagram sockets, pidfds, vfork, and
// `stat` in bulk.
#include <fcntl.h>
#include <napi.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <memory>
#include <string>

#include "arguments.h"
#include "children.h"
#include "inotify.h"
#include "settings.h"

namespace {

// tryLock(fd, exclusive): false when another open file holds a conflicting lock.
Napi::Value TryLock(const Napi::CallbackInfo& info) {
  const int mode = info[1].As<Napi::Boolean>().Value() ? LOCK_EX : LOCK_SH;
  const bool taken = flock(IntegerArgument(info, 0), mode | LOCK_NB) == 0;
  if (!taken && errno != EWOULDBLOCK) throw SystemError(info.Env(), "flock");
  return Napi::Boolean::New(info.Env(), taken);
}

// peerUid(fd): the user at the other end of a Unix socket.
Napi::Value PeerUid(const Napi::CallbackInfo& info) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(IntegerArgument(info, 0), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    throw SystemError(info.Env(), "getsockopt");
  }
  return Napi::Number::New(info.Env(), peer.uid);
}

// sendDatagram(path, text): a leading '@' names an abstract socket.
void SendDatagram(const Napi::CallbackInfo& info) {
  const std::string path = StringArgument(info, 0);
  const std::string text = StringArgument(info, 1);
  sockaddr_un address{};
  if (path.empty() || path.size() >= sizeof address.sun_path || path.find('\0') != std::string::npos) {
    throw Napi::RangeError::New(info.Env(), "a socket path must have 1 to 107 bytes, and no NUL");
  }
  address.sun_family = AF_UNIX;
  std::memcpy(address.sun_path, path.data(), path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());

  const Descriptor socket_fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket_fd.get() < 0) throw SystemError(info.Env(), "socket");
  const auto* target = reinterpret_cast<const sockaddr*>(&address);
  if (sendto(socket_fd.get(), text.data(), text.size(), MSG_NOSIGNAL, target, length) < 0) {
    throw SystemError(info.Env(), "sendto");
  }
}

bool EnvironmentHolds(int pid, const std::string& wanted) {
  std::ifstream environment("/proc/" + std::to_string(pid) + "/environ");
  std::string entry;
  while (std::getline(environment, entry, '\0')) {
    if (entry == wanted) return true;
  }
  return false;
}

// signalIfMarked(pid, "NAME=value", signal): signals only a process with that environment entry.
// The pidfd is opened before the entry is read, so a reused pid cannot receive the signal.
Napi::Value SignalIfMarked(const Napi::CallbackInfo& info) {
  const int pid = IntegerArgument(info, 0);
  const std::string mark = StringArgument(info, 1);
  const int signal = IntegerArgument(info, 2);
  const Descriptor process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (process.get() < 0 && errno != ESRCH && errno != EINVAL && errno != ENOENT) {
    throw SystemError(info.Env(), "pidfd_open");
  }
  const bool sent = process.get() >= 0 && EnvironmentHolds(pid, mark) &&
                    syscall(SYS_pidfd_send_signal, process.get(), signal, nullptr, 0) == 0;
  return Napi::Boolean::New(info.Env(), sent);
}

void WriteStamp(const struct stat& status, int64_t* stamp) {
  // Unsigned arithmetic wraps as a BigInt64Array does, for a time that 64 bits cannot hold.
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000U +
                                static_cast<uint64_t>(time.tv_nsec));
  };
  stamp[0] = static_cast<int64_t>(status.st_ino);
  stamp[1] = status.st_size;
  stamp[2] = nanoseconds(status.st_mtim);
  stamp[3] = nanoseconds(status.st_ctim);
}

// changedStamps(paths, stamps): the indexes of the paths whose stamps differ. Each path ends in a NUL, and
// has eight numbers: its own inode, size, mtime and ctime, then those of a link's target. What is absent has
// zeros. A bare name is in the same folder as the path before it, which spares the kernel most of the lookup.
Napi::Value ChangedStamps(const Napi::CallbackInfo& info) {
  constexpr size_t kNumbers = 8;
  const auto paths = info[0].As<Napi::Buffer<char>>();
  const auto stamps = info[1].As<Napi::BigInt64Array>();
  const char* path = paths.Data();
  const char* const end = path + paths.Length();
  const auto count = static_cast<size_t>(std::count(path, end, '\0'));
  if (stamps.TypedArrayType() != napi_bigint64_array || stamps.ElementLength() != count * kNumbers) {
    throw Napi::RangeError::New(info.Env(), "each path needs eight 64-bit numbers");
  }
  Napi::Array changed = Napi::Array::New(info.Env());
  std::string parent;
  std::unique_ptr<Descriptor> folder;
  for (size_t index = 0; index < count; index++, path += std::strlen(path) + 1) {
    const char* const slash = std::strrchr(path, '/');
    if (slash) {
      parent.assign(path, slash + 1);
      folder.reset();
    } else if (!folder) {
      folder = std::make_unique<Descriptor>(open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    }
    const int base = folder ? folder->get() : AT_FDCWD;
    std::array<int64_t, kNumbers> now{};
    struct stat status {};
    if (fstatat(base, path, &status, AT_SYMLINK_NOFOLLOW) == 0) {
      WriteStamp(status, now.data());
      if (S_ISLNK(status.st_mode) && fstatat(base, path, &status, 0) == 0) {
        WriteStamp(status, now.data() + kNumbers / 2);
      }
    }
    if (!std::equal(now.begin(), now.end(), stamps.Data() + index * kNumbers)) {
      changed.Set(changed.Length(), Napi::Number::New(info.Env(), static_cast<double>(index)));
    }
  }
  return changed;
}

Napi::Object Initialize(Napi::Env env, Napi::Object exports) {
  exports["tryLock"] = Napi::Function::New(env, TryLock);
  exports["inotifyOpen"] = Napi::Function::New(env, InotifyOpen);
  exports["inotifyAdd"] = Napi::Function::New(env, InotifyAdd);
  exports["inotifyHasEvents"] = Napi::Function::New(env, InotifyHasEvents);
  exports["inotifyRemove"] = Napi::Function::New(env, InotifyRemove);
  exports["changedStamps"] = Napi::Function::New(env, ChangedStamps);
  exports["peerUid"] = Napi::Function::New(env, PeerUid);
  exports["sendDatagram"] = Napi::Function::New(env, SendDatagram);
  exports["signalIfMarked"] = Napi::Function::New(env, SignalIfMarked);
  exports["startDetached"] = Napi::Function::New(env, StartDetached);
  exports["processSettings"] = Napi::Function::New(env, ProcessSettings);
  exports["reap"] = Napi::Function::New(env, Reap);
  return exports;
}

}  // namespace

NODE_API_MODULE(tritium_os, Initialize)
