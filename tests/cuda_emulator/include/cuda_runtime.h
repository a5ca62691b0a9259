// Stands in for CUDA's header, so that g++ compiles a .cu file as it is. Only what pydet's kernels use
// is here: anything else fails to compile rather than being emulated wrongly.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __SANITIZE_THREAD__
// Calls are inlined, since g++ tells the race checker nothing of a struct that a call takes or returns.
#define __global__ __attribute__((flatten))
#else
#define __global__
#endif
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one after another, so they can all use one copy.

struct uint3 {
  unsigned x, y, z;
};

// The scheduler sets these whenever a thread resumes, so no thread sees them change.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

#define CUDART_VERSION 12080

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorInvalidDeviceFunction = 98,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorUnsupportedPtxVersion = 222,
};
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone = 0, cudaStreamCaptureStatusActive = 1 };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost = 2 };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  struct cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
const char* cudaGetErrorString(cudaError_t error);

namespace emulator {

constexpr int kWarpSize = 32;

struct Kernel {
  const void* address;
  size_t parameter_bytes;
  void (*call)(const void* closure);
  const void* closure;
};

struct Site {
  const char* file;
  int line;
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

enum class Collective { kSync, kVote, kShuffle };

cudaError_t launch(const cudaLaunchConfig_t& config, const Kernel& kernel);

int lane();

// Waits for the whole block, and tells whether any thread's predicate held.
bool meet_block(bool predicate, Site site);

// Waits for the lanes of `mask`. A vote gives their ballot, and a shuffle the value of `source_lane`.
uint64_t meet_warp(Collective collective, unsigned mask, uint64_t value = 0, int source_lane = 0);

void record_atomic(const void* address, size_t bytes);

template <typename T>
T shuffle(unsigned mask, T value, int source_lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = meet_warp(Collective::kShuffle, mask, bits, source_lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Threads give way only where they meet, so a plain update is atomic. The race checker is told that it is.
template <typename T, typename Update>
[[gnu::no_sanitize_thread]] T atomically(T* address, Update update) {
#ifdef __SANITIZE_THREAD__
  record_atomic(address, sizeof(T));
#endif
  const T old = *address;
  *address = update(old);
  return old;
}

template <typename... Parameters>
struct Launcher {
  static cudaError_t run(const cudaLaunchConfig_t& config, void (*kernel)(Parameters...),
                         Parameters... parameters) {
    const auto closure = [&]() __attribute__((no_sanitize_thread)) { kernel(parameters...); };
    const auto call = [](const void* erased) { (*static_cast<decltype(&closure)>(erased))(); };
    return launch(config, {reinterpret_cast<void*>(kernel), (sizeof(Parameters) + ... + 0), call, &closure});
  }
};

}  // namespace emulator

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return emulator::Launcher<Parameters...>::run(*config, kernel, std::forward<Arguments>(arguments)...);
}

inline void __syncthreads(emulator::Site site = emulator::Site::here()) { emulator::meet_block(false, site); }

inline int __syncthreads_or(int predicate, emulator::Site site = emulator::Site::here()) {
  return emulator::meet_block(predicate != 0, site);
}

inline void __syncwarp(unsigned mask = ~0u) { emulator::meet_warp(emulator::Collective::kSync, mask); }

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::meet_warp(emulator::Collective::kVote, mask, predicate != 0);
}

inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source_lane) {
  return emulator::shuffle(mask, value, source_lane & (emulator::kWarpSize - 1));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, emulator::lane() ^ lane_mask);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
  const unsigned lane = emulator::lane();
  return __shfl_sync(mask, value, lane >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta) {
  const unsigned lane = emulator::lane();
  return __shfl_sync(mask, value, lane + delta < emulator::kWarpSize ? lane + delta : lane);
}

// Unlike std::min and std::max, these pass over a NaN on either side.
template <typename T>
T min(T a, T b) {
  return a < b || b != b ? a : b;
}

template <typename T>
T max(T a, T b) {
  return a > b || b != b ? a : b;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits == 0 ? 32 : __builtin_clz(bits); }

// decltype(+T()) leaves T to be deduced from the address alone, so a value converts as for CUDA's overloads.
template <typename T>
T atomicAdd(T* address, decltype(+T()) value) {
  return emulator::atomically(address, [value](T old) { return old + value; });
}

template <typename T>
T atomicExch(T* address, decltype(+T()) value) {
  return emulator::atomically(address, [value](T) { return value; });
}

template <typename T>
T atomicOr(T* address, decltype(+T()) value) {
  return emulator::atomically(address, [value](T old) { return old | value; });
}

template <typename T>
T atomicMin(T* address, decltype(+T()) value) {
  return emulator::atomically(address, [value](T old) { return value < old ? value : old; });
}

template <typename T>
T atomicMax(T* address, decltype(+T()) value) {
  return emulator::atomically(address, [value](T old) { return value > old ? value : old; });
}
