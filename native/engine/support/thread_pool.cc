#include "support/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "support/failure.h"

namespace tritium {
namespace {

// About the cost of a sleep and a wake. Any longer would only take time from other processes.
constexpr std::chrono::microseconds kSpinLimit{100};

void relaxProcessor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

template <typename Condition>
void ThreadPool::Signal::await(Condition holds) {
  const auto spinUntil = std::chrono::steady_clock::now() + kSpinLimit;
  while (std::chrono::steady_clock::now() < spinUntil) {
    if (holds()) return;
    relaxProcessor();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, holds);
  --sleepers_;
}

void ThreadPool::Signal::raise() {
  if (sleepers_ == 0) return;
  // Passing through the lock puts this after a sleeper's last look at its condition.
  std::unique_lock(mutex_).unlock();
  changed_.notify_all();
}

ThreadPool::ThreadPool(size_t threads) {
  try {
    for (size_t thread = 1; thread < threads; ++thread)
      helpers_.emplace_back([this, thread] { help(thread); });
  } catch (const std::system_error& error) {
    stop();
    throw Failure::stage("could not start " + std::to_string(threads) + " threads (" + error.what() +
                         "); set TRITIUM_THREADS to fewer");
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  posted_.raise();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(size_t count, const Task& task) {
  if (count == 1) return task(0, 0);
  task_ = &task;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = count;
  posted_.raise();
  takeTasks(0);
  finished_.await([this] { return unfinished_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::help(size_t thread) {
  while (!stopping_) {
    posted_.await([this] { return unclaimed_ > 0 || stopping_; });
    takeTasks(thread);
  }
}

void ThreadPool::takeTasks(size_t thread) {
  for (size_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    // The job is read only now: it cannot end, or be replaced, while one of its tasks is claimed.
    const size_t index = count_ - left;
    try {
      (*task_)(index, thread);
    } catch (...) {
      const std::lock_guard lock(errorMutex_);
      if (!error_ || index < errorIndex_) {
        error_ = std::current_exception();
        errorIndex_ = index;
      }
    }
    if (--unfinished_ == 0) finished_.raise();
    left = unclaimed_;
  }
}

}  // namespace tritium
