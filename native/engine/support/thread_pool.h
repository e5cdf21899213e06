#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tritium {

// Runs numbered tasks on the calling thread and on worker threads. Each thread starts on its own range of
// consecutive tasks, so that neighbouring data stays in one core's caches, and then helps with the others'. A
// job waits for tasks rather than threads, so a descheduled worker causes little delay.
class ThreadPool {
 public:
  // `thread` is below size() and picks scratch memory. No result may depend on it.
  using Task = std::function<void(size_t index, size_t thread)>;

  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t size() const { return workers_.size() + 1; }

  // Runs tasks 0..count and waits for them. Not reentrant. If tasks throw, the lowest-numbered one's
  // exception is rethrown.
  void run(size_t count, const Task& task);

  // Calls `body(first, count, thread)` for consecutive ranges of at most `grain` items.
  template <typename Body>
  void runRanges(size_t items, size_t grain, Body body) {
    run((items + grain - 1) / grain, [&](size_t index, size_t thread) {
      const size_t first = index * grain;
      body(first, std::min(grain, items - first), thread);
    });
  }

 private:
  // A condition variable that spins briefly before it sleeps.
  class Signal {
   public:
    template <typename Condition>
    void wait(Condition predicate);
    void notify();

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<size_t> sleepers_{0};
  };

  // One thread's range of a job's tasks. The last `unclaimed` before `end` have not started.
  struct alignas(64) Share {
    std::atomic<size_t> unclaimed{0};
    size_t end = 0;
  };

  void workerLoop(size_t thread);
  void runTasks(size_t thread);
  void runShare(Share& share, size_t thread);
  void stop();

  const Task* task_ = nullptr;
  std::vector<Share> shares_;
  alignas(64) std::atomic<size_t> postedJobs_{0};
  alignas(64) std::atomic<size_t> unfinished_{0};
  std::atomic<bool> stopping_{false};
  Signal posted_;
  Signal finished_;

  std::mutex errorMutex_;
  std::exception_ptr error_;
  size_t errorIndex_ = 0;

  std::vector<std::thread> workers_;
};

}  // namespace tritium
