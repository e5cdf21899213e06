#include "children.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <deque>
#include <string>
#include <vector>

#include "arguments.h"

namespace {

std::string ToCString(const Napi::Value& value) {
  std::string text = value.As<Napi::String>().Utf8Value();
  if (text.find('\0') == std::string::npos) return text;
  throw Napi::RangeError::New(value.Env(), "a program cannot be given a NUL");
}

// An array of strings as execve takes it.
class StringArray {
 public:
  explicit StringArray(const Napi::Array& array) {
    for (uint32_t index = 0; index < array.Length(); ++index) texts_.push_back(ToCString(array.Get(index)));
    for (std::string& text : texts_) pointers_.push_back(text.data());
    pointers_.push_back(nullptr);
  }
  StringArray(const StringArray&) = delete;
  StringArray& operator=(const StringArray&) = delete;
  char* const* get() const { return pointers_.data(); }

 private:
  std::vector<std::string> texts_;
  std::vector<char*> pointers_;
};

struct SpawnOptions {
  char* const* argv;
  char* const* environment;
  const char* folder;
  const int* fds;
  int fd_count;
};

// Runs in the vfork child, which shares the parent's memory, so it makes only system calls. Returns only on
// failure.
[[gnu::noinline]] void ExecInChild(const SpawnOptions& options) {
  struct sigaction default_action {};
  default_action.sa_handler = SIG_DFL;
  for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, &default_action, nullptr);
  if (setsid() < 0 || chdir(options.folder) != 0) return;
  for (int target = 0; target < options.fd_count; ++target) {
    if (dup2(options.fds[target], target) < 0) return;
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(options.argv[0], options.argv, options.environment);
}

// posix_spawn would do, but it can change folder only from glibc 2.29, and Node runs on 2.28.
[[gnu::noinline]] pid_t Vfork(const SpawnOptions& options, volatile int& failure) {
  const pid_t pid = vfork();
  if (pid == 0) {
    ExecInChild(options);
    failure = errno;
    _exit(127);
  }
  if (pid < 0) failure = errno;
  return pid;
}

// Returns -1 and sets errno if the program did not start.
pid_t Start(const SpawnOptions& options) {
  // None of the parent's handlers may run in the child.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  volatile int failure = 0;
  const pid_t pid = Vfork(options, failure);
  if (pid > 0 && failure != 0) waitpid(pid, nullptr, 0);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = failure;
  return failure == 0 ? pid : -1;
}

}  // namespace

Napi::Value StartDetached(const Napi::CallbackInfo& info) {
  const StringArray argv(info[0].As<Napi::Array>());
  const StringArray environment(info[1].As<Napi::Array>());
  const std::string folder = ToCString(info[2]);
  const auto given = info[3].As<Napi::Array>();
  if (argv.get()[0] == nullptr) throw Napi::RangeError::New(info.Env(), "no program is named");

  // The copies lie above every target, so that placing one overwrites no other.
  const int count = static_cast<int>(given.Length());
  std::deque<Descriptor> owned;
  std::vector<int> copies;
  for (uint32_t index = 0; index < given.Length(); ++index) {
    const int copy = fcntl(ToInteger(given.Get(index), "a descriptor"), F_DUPFD_CLOEXEC, count);
    if (copy < 0) throw SystemError(info.Env(), "fcntl");
    copies.push_back(owned.emplace_back(copy).get());
  }

  const pid_t pid = Start({argv.get(), environment.get(), folder.c_str(), copies.data(), count});
  if (pid < 0) throw SystemError(info.Env(), "spawn");
  return Napi::Number::New(info.Env(), pid);
}

Napi::Value Reap(const Napi::CallbackInfo& info) {
  const int pid = IntegerArgument(info, 0);
  if (pid == 0) throw Napi::RangeError::New(info.Env(), "0 is no child's pid");
  return Napi::Boolean::New(info.Env(), waitpid(pid, nullptr, WNOHANG) != 0);
}
