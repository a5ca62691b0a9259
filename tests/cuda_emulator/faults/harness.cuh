// Each sample is `extern "C" bool name(bool faulty)`. It runs a small kernel, with or without a planted
// fault, and tells whether the result is right.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#define SAMPLE(name) extern "C" [[gnu::visibility("default")]] bool name(bool faulty)

extern "C" int32_t aoti_torch_create_device_guard(int32_t device, void** guard);
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

constexpr unsigned kAllLanes = ~0u;

inline cudaStream_t unguarded_stream() {
  void* stream;
  aoti_torch_get_current_cuda_stream(0, &stream);
  return static_cast<cudaStream_t>(stream);
}

inline cudaStream_t guarded_stream() {
  void* guard;
  aoti_torch_create_device_guard(0, &guard);
  return unguarded_stream();
}

template <typename Kernel, typename... Arguments>
void launch_on(cudaStream_t stream, Kernel kernel, dim3 grid, dim3 block, Arguments... arguments) {
  const cudaLaunchConfig_t config{grid, block, 0, stream, nullptr, 0};
  if (const cudaError_t error = cudaLaunchKernelEx(&config, kernel, arguments...)) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    std::exit(EXIT_FAILURE);
  }
}

template <typename... Arguments>
void launch(Arguments... arguments) {
  launch_on(guarded_stream(), arguments...);
}

inline std::vector<int> counting(int size) {
  std::vector<int> values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

inline bool all_equal(const std::vector<int>& values, int expected) {
  return std::all_of(values.begin(), values.end(), [&](int value) { return value == expected; });
}
