#include "broker.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <thread>

#include "../../system.h"

namespace guard {
namespace {

// One byte, with room for one descriptor.
struct Message {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &content, 1, control, sizeof control, 0};
};

Fd ReceiveListener(const Fd& socket) {
  Message message;
  int listener = -1;
  if (recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) > 0 && message.header.msg_controllen > 0) {
    std::memcpy(&listener, CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof listener);
  }
  return Fd(listener);
}

struct Listener {
  Fd fd;
  std::function<void(Caller&)> serve;
  std::atomic<int> idle_threads = 0;

  bool HasCallers() const {
    pollfd state{fd.get(), POLLIN, 0};
    return poll(&state, 1, 0) <= 0 || !(state.revents & POLLHUP);
  }
};

void Work(const std::shared_ptr<Listener>& listener);

void AddThread(const std::shared_ptr<Listener>& listener) {
  listener->idle_threads++;
  try {
    std::thread(Work, listener).detach();
  } catch (const std::system_error&) {
    // At a limit on processes or memory, the threads that exist take turns.
    listener->idle_threads--;
  }
}

// One thread always stays idle, since a call may block: on a file server, or until a pipe has its other end.
void Work(const std::shared_ptr<Listener>& listener) {
  for (;;) {
    kernel::Notification notification{};
    if (ioctl(listener->fd.get(), kernel::kReceive, &notification) != 0) {
      if ((errno == ENOENT || errno == EINTR) && listener->HasCallers()) continue;
      return;
    }
    if (--listener->idle_threads == 0) AddThread(listener);
    Caller caller(listener->fd.get(), notification);
    try {
      listener->serve(caller);
    } catch (const std::exception& error) {
      dprintf(STDERR_FILENO, "tritium: %s\n", error.what());
    }
    listener->idle_threads++;
    caller.Finish();
  }
}

void Accept(const Fd& socket, const std::function<void(Caller&)>& serve) {
  for (Fd fd; (fd = ReceiveListener(socket)).is_open();) {
    // Since Linux 6.6 the caller and the broker can share a processor, which makes the round trip faster.
    ioctl(fd.get(), kernel::kSetFlags, kernel::kSyncWakeUp);
    AddThread(std::shared_ptr<Listener>(new Listener{std::move(fd), serve}));
  }
}

}  // namespace

Fd StartBroker(std::function<void(Caller&)> serve) {
  int ends[2];
  Checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "socketpair");
  // The threads inherit this mask, and so leave every signal to the main one.
  sigset_t all, own;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &own);
  std::thread(Accept, Fd(ends[0]), std::move(serve)).detach();
  pthread_sigmask(SIG_SETMASK, &own, nullptr);
  return Fd(ends[1]);
}

void SendListener(const Fd& socket, const Fd& listener) {
  Message message;
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_len = CMSG_LEN(sizeof(int));
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  const int fd = listener.get();
  std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  Checked(static_cast<int>(sendmsg(socket.get(), &message.header, MSG_NOSIGNAL)), "sendmsg");
}

}  // namespace guard
