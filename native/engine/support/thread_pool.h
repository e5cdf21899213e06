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

// Runs numbered tasks on the calling thread and its helpers. Tasks go to whoever is free, and a job
// waits for its tasks, never for a thread, so a helper that has lost its core delays little.
class ThreadPool {
 public:
  // `thread` is below size() and picks scratch memory. No result may depend on it.
  using Task = std::function<void(size_t index, size_t thread)>;

  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t size() const { return helpers_.size() + 1; }

  // One job at a time. Of the tasks that throw, the lowest-numbered one's exception is rethrown.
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
  // Where threads wait for a condition: a few microseconds awake, then asleep.
  class Signal {
   public:
    template <typename Condition>
    void await(Condition holds);
    void raise();

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<size_t> sleepers_{0};
  };

  void help(size_t thread);
  void takeTasks(size_t thread);
  void stop();

  const Task* task_ = nullptr;
  size_t count_ = 0;
  alignas(64) std::atomic<size_t> unclaimed_{0};
  alignas(64) std::atomic<size_t> unfinished_{0};
  std::atomic<bool> stopping_{false};
  Signal posted_;
  Signal finished_;

  std::mutex errorMutex_;
  std::exception_ptr error_;
  size_t errorIndex_ = 0;

  std::vector<std::thread> helpers_;
};

}  // namespace tritium
