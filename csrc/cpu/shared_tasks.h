// Work stealing, for long tasks whose costs differ or whose threads do not get equal time.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/kernels.h"

namespace pydet::cpu {

// Each thread starts on a range of its own, so that its tasks are neighbours, and then helps with the
// others'.
class SharedTasks {
 public:
  // A thread is worth starting for `grain` tasks.
  SharedTasks(int64_t tasks, int64_t grain, const Threads& threads)
      : tasks_(tasks),
        threads_(threads),
        cursors_(clamp<int64_t>(ceil_div(tasks, maximum<int64_t>(grain, 1)), 1, threads.count)) {
    for (size_t range = 0; range < cursors_.size(); ++range) cursors_[range].next = start_of(range);
  }

  // Calls work(next) on each thread. next() gives a task that nobody else gets, or -1 at the end.
  template <class Work>
  void run(Work work) {
    if (tasks_ == 0) return;
    threads_.parallel_for(int64_t(cursors_.size()), 1, [&](int64_t home, int64_t) {
      size_t finished = 0;
      work([&]() -> int64_t {
        for (; finished < cursors_.size(); ++finished) {
          const size_t range = (home + finished) % cursors_.size();
          const int64_t task = cursors_[range].next.fetch_add(1, std::memory_order_relaxed);
          if (task < start_of(range + 1)) return task;
        }
        return -1;
      });
    });
  }

 private:
  struct Cursor {
    std::atomic<int64_t> next;
    char apart[56];  // from the next one's cache line
  };

  int64_t start_of(size_t range) const { return tasks_ * int64_t(range) / int64_t(cursors_.size()); }

  const int64_t tasks_;
  const Threads& threads_;
  std::vector<Cursor> cursors_;
};

}  // namespace pydet::cpu
