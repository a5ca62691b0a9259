// Which of the CPU kernels are in use.
#ifndef PYDET_CUDA

#include "bindings/backend.h"

namespace pydet {
namespace {

int64_t instruction_set() { return int64_t(cpu::instruction_set()); }

PYDET_SCHEMAS(library) { library.def("instruction_set() -> int"); }

STABLE_TORCH_LIBRARY_IMPL(pydet, CompositeExplicitAutograd, library) {
  library.impl("instruction_set", TORCH_BOX(&instruction_set));
}

}  // namespace
}  // namespace pydet

#endif
