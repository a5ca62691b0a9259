#include "trial.h"

#include <sstream>
#include <stdexcept>
#include <thread>

namespace pydet::test {
namespace {

// Splits the range as torch's parallel_for does.
template <int kThreads>
void fork(int64_t size, int64_t grain, cpu::Threads::Task task, void* state) {
  const int64_t share = ceil_div(size, std::min<int64_t>(kThreads, ceil_div(size, grain)));
  std::vector<std::thread> workers;
  for (int64_t begin = share; begin < size; begin += share) {
    workers.emplace_back(task, begin, std::min(begin + share, size), state);
  }
  task(0, share, state);
  for (std::thread& worker : workers) worker.join();
}

}  // namespace

cpu::Threads Trial::some_threads() { return pick<cpu::Threads>({{}, {2, fork<2>}, {3, fork<3>}}); }

void Trial::expect(const char* what, Index at, double found, double expected, double tolerance) {
  if (found == expected || std::abs(found - expected) <= tolerance) return;
  std::ostringstream message;
  message.precision(17);
  message << what << '[' << at[0] << ", " << at[1] << ", " << at[2] << ", " << at[3] << "] is " << found
          << " but should be " << expected;
  throw std::runtime_error(message.str());
}

}  // namespace pydet::test
