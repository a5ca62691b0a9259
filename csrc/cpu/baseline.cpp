// The kernels with 16-byte vectors, which every 64-bit processor has.
#include "cpu/portable.h"
#include "cpu/simd/all.h"

void pydet::cpu::solve_baseline(const Problem& problem, const Threads& threads) {
  std::visit([&](const auto& chosen) { run(chosen, threads); }, problem);
}
