// Counts what kernels ask of a GPU. Memory is seen only in a build for the race checker.
#pragma once

#include <cstddef>

namespace emulator::counters {

enum Access { kRead, kWrite, kAtomic };

void global_access(Access access, const void* address, size_t bytes, const void* code);
void memory_set(size_t bytes);
void block_started();
void block_synchronized();
void launch_ended();

}  // namespace emulator::counters
