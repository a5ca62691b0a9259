// The CPU backend's entry point. It knows no framework: the caller lends it threads.
#pragma once

#include "common/view.h"

namespace pydet::cpu {

struct Threads {
  using Task = void (*)(int64_t begin, int64_t end, void* state);

  int count = 1;
  // Runs `task` on disjoint ranges that cover [0, size). Unused while `count` is 1.
  void (*fork)(int64_t size, int64_t grain, Task task, void* state) = nullptr;

  // Calls body(begin, end), on several threads if there is more than `grain` to do.
  template <class Body>
  void parallel_for(int64_t size, int64_t grain, Body body) const {
    if (size <= 0) return;
    if (count == 1 || size <= grain || size == 1) return body(int64_t{0}, size);
    const Task task = [](int64_t begin, int64_t end, void* state) {
      (*static_cast<Body*>(state))(begin, end);
    };
    fork(size, grain < 1 ? 1 : grain, task, &body);
  }

  // Calls body(job, threads) for jobs of about `boxes` boxes each. Many jobs get a thread each; few take
  // turns with all the threads.
  template <class Body>
  void for_each_job(int64_t jobs, int64_t boxes, Body body) const {
    const bool few = 2 * jobs <= count;
    parallel_for(jobs, few ? jobs : 1024 / (boxes + 1), [&](int64_t begin, int64_t end) {
      for (int64_t job = begin; job < end; ++job) body(job, few ? *this : Threads{});
    });
  }
};

enum class InstructionSet { Baseline, Avx2, Neon };

// The best that this processor has, unless PYDET_ISA=baseline is in the environment.
InstructionSet instruction_set();

// The same kernels, built once for each instruction set. On 64-bit Arm the baseline is NEON.
template <class Problem>
void solve_baseline(const Problem& problem, const Threads& threads);
template <class Problem>
void solve_avx2(const Problem& problem, const Threads& threads);

template <class Problem>
void solve(const Problem& problem, const Threads& threads) {
#if defined(__x86_64__)
  if (instruction_set() == InstructionSet::Avx2) return solve_avx2(problem, threads);
#endif
  solve_baseline(problem, threads);
}

}  // namespace pydet::cpu
