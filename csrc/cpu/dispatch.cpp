#include <cstdlib>
#include <string_view>

#include "cpu/kernels.h"

namespace pydet::cpu {

InstructionSet instruction_set() {
#if defined(__x86_64__)
  static const InstructionSet widest = [] {
    const char* const variable = std::getenv("PYDET_ISA");
    const std::string_view limit = variable ? variable : "";
    // Every processor with these two has F16C as well, which not every compiler can ask about.
    if (limit == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
      return InstructionSet::Baseline;
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return has_avx512 && limit != "avx2" ? InstructionSet::Avx512 : InstructionSet::Avx2;
  }();
  return widest;
#elif defined(__aarch64__)
  return InstructionSet::Neon;
#else
  return InstructionSet::Baseline;
#endif
}

}  // namespace pydet::cpu
