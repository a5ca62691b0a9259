#include "harness.cuh"

namespace {

template <size_t kBytes>
struct Payload {
  char bytes[kBytes];
};

template <size_t kBytes>
__global__ void count_threads(int* total, Payload<kBytes>) {
  atomicAdd(total, 1);
}

template <size_t kBytes = 8>
bool runs_every_thread(dim3 grid, dim3 block, cudaStream_t stream = guarded_stream()) {
  std::vector<int> total{0};
  launch_on(stream, count_threads<kBytes>, grid, block, total.data(), Payload<kBytes>{});
  return total[0] == static_cast<int>(grid.x * grid.y * grid.z * block.x * block.y * block.z);
}

}  // namespace

SAMPLE(empty_grid) { return runs_every_thread(faulty ? 0 : 1, 32); }
SAMPLE(grid_too_tall) { return runs_every_thread(dim3(1, faulty ? 65536 : 65535), 1); }
SAMPLE(block_too_large) { return runs_every_thread(1, dim3(32, faulty ? 33 : 32)); }
SAMPLE(parameters_too_large) {
  return faulty ? runs_every_thread<4096>(1, 1) : runs_every_thread<4088>(1, 1);
}
SAMPLE(launch_on_default_stream) { return runs_every_thread(1, 1, faulty ? nullptr : guarded_stream()); }
SAMPLE(no_device_guard) { return runs_every_thread(1, 1, faulty ? unguarded_stream() : guarded_stream()); }

SAMPLE(memset_on_default_stream) {
  std::vector<int> values(4, 1);
  cudaMemsetAsync(values.data(), 0, 4 * sizeof(int), faulty ? nullptr : guarded_stream());
  return all_equal(values, 0);
}
