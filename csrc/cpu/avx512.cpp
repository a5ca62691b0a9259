// The kernels with AVX-512. avx2.cpp says why a pragma turns it on.
#if defined(__x86_64__)

#include "cpu/portable.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl")
#endif

#define PYDET_AVX512
#include "cpu/simd/wide.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace pydet::cpu {

namespace {

// Lanes that no box fills still cost time.
bool is_narrow(const IouForward& problem) { return problem.boxes2.size[1] <= 8; }
bool is_narrow(const IouBackward& problem) { return problem.boxes1.size[1] <= 8; }
template <class Problem>
bool is_narrow(const Problem&) {
  return false;
}

}  // namespace

template <class Problem>
void solve_avx512(const Problem& problem, const Threads& threads) {
  is_narrow(problem) ? solve_avx2(problem, threads) : run(problem, threads);
}

#define PYDET_PROBLEM(Problem) template void solve_avx512(const Problem&, const Threads&);
PYDET_WIDE_PROBLEMS

}  // namespace pydet::cpu

#endif
