// The kernels with 16-byte vectors, which every 64-bit processor has.
#include "cpu/portable.h"
#include "cpu/simd/all.h"

namespace pydet::cpu {

template <class Problem>
void solve_baseline(const Problem& problem, const Threads& threads) {
  run(problem, threads);
}

#define PYDET_PROBLEM(Problem) template void solve_baseline(const Problem&, const Threads&);
PYDET_PROBLEMS

}  // namespace pydet::cpu
