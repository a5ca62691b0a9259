// The host's side: CUDA's runtime calls, and torch's device guard and current stream. All work is done at
// once, but only if it was asked for in a way that would be right on a GPU.
#include <cuda_runtime.h>

#include <mutex>

#include "runtime/counters.h"
#include "runtime/report.h"
#include "runtime/scheduler.h"

struct CUstream_st {};

namespace emulator {
namespace {

constexpr unsigned kMaxGridX = 0x7fffffff;
constexpr unsigned kMaxGridYZ = 65535;
constexpr unsigned kMaxBlockZ = 64;
constexpr size_t kMaxParameterBytes = 4096;

CUstream_st current_stream;
thread_local int device_guards = 0;
thread_local std::string last_refusal;

// What the tests can make of the device.
cudaError_t launch_error = cudaSuccess;
bool ignores_launches = false, capturing = false;

void check_stream(const char* call, cudaStream_t stream) {
  if (stream != &current_stream) fail(format("%s on a stream that is not torch's current one", call));
  if (device_guards == 0) fail(format("%s outside a device guard", call));
}

bool within(unsigned size, unsigned limit) { return 1 <= size && size <= limit; }

bool gpu_accepts(dim3 grid, dim3 block, size_t parameter_bytes) {
  return within(grid.x, kMaxGridX) && within(grid.y, kMaxGridYZ) && within(grid.z, kMaxGridYZ) &&
         within(block.x, kMaxThreads) && within(block.y, kMaxThreads) && within(block.z, kMaxBlockZ) &&
         block.x * block.y * block.z <= kMaxThreads && parameter_bytes <= kMaxParameterBytes;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, const Kernel& kernel) {
  check_stream("launch", config.stream);
  if (launch_error != cudaSuccess) last_refusal = format("planted error %d", launch_error);
  if (launch_error != cudaSuccess || ignores_launches) return launch_error;
  if (config.dynamicSmemBytes != 0) fail("dynamic shared memory is not emulated");
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (!gpu_accepts(grid, block, kernel.parameter_bytes)) {
    last_refusal = format("invalid configuration: grid (%u, %u, %u), block (%u, %u, %u), %zu parameter bytes",
                          grid.x, grid.y, grid.z, block.x, block.y, block.z, kernel.parameter_bytes);
    return cudaErrorInvalidConfiguration;
  }
  static std::mutex device;
  const std::lock_guard lock(device);
  log_kernel(kernel.address);
  run_grid(grid, block, kernel);
  return cudaSuccess;
}

}  // namespace emulator

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  emulator::check_stream("memset", stream);
  std::memset(to, value, bytes);
  emulator::counters::memory_set(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  emulator::check_stream("copy", stream);
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  emulator::check_stream("wait", stream);
  if (emulator::capturing) emulator::fail("wait while a graph is being captured");
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  emulator::check_stream("query", stream);
  *status = emulator::capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

extern "C" [[gnu::visibility("default")]] void emulator_set_device(int launch_error, bool ignores_launches,
                                                                   bool capturing) {
  emulator::launch_error = cudaError_t(launch_error);
  emulator::ignores_launches = ignores_launches;
  emulator::capturing = capturing;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : emulator::last_refusal.c_str();
}

// The bindings call these in place of torch's, since they are linked into the same library, hidden.
extern "C" {

int32_t aoti_torch_create_device_guard(int32_t /*device*/, void** guard) {
  ++emulator::device_guards;
  *guard = &emulator::device_guards;
  return 0;
}

int32_t aoti_torch_delete_device_guard(void* /*guard*/) {
  --emulator::device_guards;
  return 0;
}

int32_t aoti_torch_get_current_cuda_stream(int32_t /*device*/, void** stream) {
  *stream = &emulator::current_stream;
  return 0;
}
}
