// The CPU backend's entry point. It knows no framework: the caller lends it threads.
#pragma once

#include "common/view.h"
#include "cpu/problems.h"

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

// Calls body(image, first, last) for the parts of [begin, end) when every image has `size` items.
template <class Body>
void for_each_image(int64_t begin, int64_t end, int64_t size, Body body) {
  for (int64_t image = begin / size; image * size < end; ++image) {
    body(image, maximum<int64_t>(begin - image * size, 0), minimum(end - image * size, size));
  }
}

enum class InstructionSet { Baseline, Avx2, Avx512, Neon };

// The widest that this processor has and that PYDET_ISA in the environment allows.
InstructionSet instruction_set();

// The same kernels, built once for each instruction set. On 64-bit Arm the baseline is NEON.
template <class Problem>
void solve_baseline(const Problem& problem, const Threads& threads);
template <class Problem>
void solve_avx2(const Problem& problem, const Threads& threads);
template <class Problem>
void solve_avx512(const Problem& problem, const Threads& threads);

template <class Problem>
void solve(const Problem& problem, const Threads& threads) {
#if defined(__x86_64__)
  const InstructionSet widest = instruction_set();
  if constexpr (kGainsFromWideVectors<Problem>) {
    if (widest == InstructionSet::Avx512) return solve_avx512(problem, threads);
  }
  if (widest != InstructionSet::Baseline) return solve_avx2(problem, threads);
#endif
  solve_baseline(problem, threads);
}

}  // namespace pydet::cpu
