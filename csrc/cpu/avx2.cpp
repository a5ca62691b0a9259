// The kernels with AVX2. A pragma, unlike -mavx2, leaves the standard library's inline functions alone:
// the linker shares those with the baseline.
#if defined(__x86_64__)

#include "cpu/portable.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#define PYDET_AVX2
#include "cpu/simd/all.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace pydet::cpu {

template <class Problem>
void solve_avx2(const Problem& problem, const Threads& threads) {
  run(problem, threads);
}

#define PYDET_PROBLEM(Problem) template void solve_avx2(const Problem&, const Threads&);
PYDET_PROBLEMS

}  // namespace pydet::cpu

#endif
