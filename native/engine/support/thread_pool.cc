#include "support/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "support/failure.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// Spin for about as long as a sleep and wake-up would cost. Any longer only takes time from other processes.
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
void ThreadPool::Signal::wait(Condition predicate) {
  const auto spinUntil = std::chrono::steady_clock::now() + kSpinLimit;
  while (std::chrono::steady_clock::now() < spinUntil) {
    if (predicate()) return;
    relaxProcessor();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, predicate);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  // Taking the lock orders this after a sleeper's last check of its condition, so no wake-up is lost.
  std::unique_lock(mutex_).unlock();
  changed_.notify_all();
}

ThreadPool::ThreadPool(size_t threads) : shares_(threads) {
  try {
    for (size_t thread = 1; thread < threads; ++thread)
      workers_.emplace_back([this, thread] { workerLoop(thread); });
  } catch (const std::system_error& error) {
    stop();
    throw Failure::stage("could not start " + std::to_string(threads) + " threads (" + error.what() +
                         "); set TRITIUM_THREADS to fewer");
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(size_t count, const Task& task) {
  if (count == 1) return task(0, 0);
  task_ = &task;
  unfinished_ = count;
  for (size_t thread = 0, first = 0; thread < size(); ++thread) {
    const size_t end = ceilDiv(count * (thread + 1), size());
    shares_[thread].end = end;
    shares_[thread].unclaimed.store(end - std::exchange(first, end), std::memory_order_release);
  }
  ++postedJobs_;
  posted_.notify();
  runTasks(0);
  finished_.wait([this] { return unfinished_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::workerLoop(size_t thread) {
  for (size_t seenJobs = 0; !stopping_;) {
    posted_.wait([&] { return postedJobs_ != seenJobs || stopping_; });
    seenJobs = postedJobs_;
    runTasks(thread);
  }
}

void ThreadPool::runTasks(size_t thread) {
  for (size_t turn = 0; turn < shares_.size(); ++turn)
    runShare(shares_[(thread + turn) % shares_.size()], thread);
}

void ThreadPool::runShare(Share& share, size_t thread) {
  for (size_t left = share.unclaimed; left > 0;) {
    if (!share.unclaimed.compare_exchange_weak(left, left - 1)) continue;
    // Read the job only after claiming a task, since it cannot end or be replaced while a task is claimed.
    const size_t index = share.end - left;
    try {
      (*task_)(index, thread);
    } catch (...) {
      const std::lock_guard lock(errorMutex_);
      if (!error_ || index < errorIndex_) {
        error_ = std::current_exception();
        errorIndex_ = index;
      }
    }
    if (--unfinished_ == 0) finished_.notify();
    left = share.unclaimed;
  }
}

}  // namespace tritium
