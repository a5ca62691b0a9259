// Runs a grid: one block at a time, and in it one thread at a time.
#pragma once

#include <cuda_runtime.h>

namespace emulator {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

inline char* stacks = nullptr;  // Those of all threads, in one mapping.
inline int running_thread = 0;  // Its rank in the block.
inline const void* running_kernel = nullptr;

inline bool on_thread_stack(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stacks) <
         kMaxThreads * kStackBytes;
}

void run_grid(dim3 grid, dim3 block, const Kernel& kernel);

}  // namespace emulator
