// Checked launches, and the few device helpers that all kernels use.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cuda/kernels.h"

#define PYDET_DEVICE __device__ __forceinline__

namespace pydet::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = ~0u;

// Work is split until there are about this many blocks: a few for each multiprocessor of a large GPU.
constexpr int64_t kBlocksToFill = 1024;

// The cause, and the cure where the build does not suit the machine.
std::string describe(cudaError_t status);

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(describe(status));
}

// Grids have one axis, since the other two stop at 65,535.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), int64_t blocks, int threads,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("the input needs 2^31 or more CUDA blocks; split the batch");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(unsigned(threads));
  config.stream = static_cast<cudaStream_t>(context.stream);
  check(cudaLaunchKernelEx(&config, kernel, Parameters(arguments)...));
}

template <class T>
void fill_bytes(const Context& context, T* data, int64_t count, int byte) {
  if (count > 0)
    check(cudaMemsetAsync(data, byte, count * sizeof(T), static_cast<cudaStream_t>(context.stream)));
}

// Takes the fastest-changing coordinate off a flat index.
PYDET_DEVICE unsigned take(unsigned& index, unsigned size) {
  const unsigned coordinate = index % size;
  index /= size;
  return coordinate;
}

PYDET_DEVICE int lane_index() { return int(threadIdx.x % kWarp); }
PYDET_DEVICE int warp_index() { return int(threadIdx.x / kWarp); }
PYDET_DEVICE unsigned lanes_below() { return (1u << lane_index()) - 1; }

// The lane of the lowest set bit, which it clears.
PYDET_DEVICE int pop_lane(unsigned& lanes) {
  const int lane = __ffs(int(lanes)) - 1;
  lanes &= lanes - 1;
  return lane;
}

template <class T>
PYDET_DEVICE T warp_maximum(T value) {
  PYDET_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = maximum(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every lane gets the same bits.
template <class T>
PYDET_DEVICE T warp_sum(T value) {
  PYDET_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// Values that are not negative order as their bits do, so atomicMax can take them.
template <class T>
using PeakBits = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

// Four values that move in one access, or in two if they are doubles.
template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Quad {
  T values[4];

  PYDET_DEVICE T& operator[](int k) { return values[k]; }
  PYDET_DEVICE const T& operator[](int k) const { return values[k]; }
};

}  // namespace pydet::cuda
