#include <cstdlib>
#include <string_view>

#include "cpu/kernels.h"

namespace pydet::cpu {

InstructionSet instruction_set() {
#if defined(__x86_64__)
  static const bool use_avx2 = [] {
    const char* asked = std::getenv("PYDET_ISA");
    if (asked && std::string_view(asked) == "baseline") return false;
    // Every processor with these two has F16C as well, which not every compiler can ask about.
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  }();
  return use_avx2 ? InstructionSet::Avx2 : InstructionSet::Baseline;
#elif defined(__aarch64__)
  return InstructionSet::Neon;
#else
  return InstructionSet::Baseline;
#endif
}

}  // namespace pydet::cpu
