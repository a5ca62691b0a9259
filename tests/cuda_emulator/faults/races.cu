#include "harness.cuh"

namespace {

enum Omission { kNothing, kFirstBarrier, kSecondBarrier };

// Reversing twice restores the values.
template <int kThreads>
__global__ void reverse_twice(int* values, Omission omission) {
  __shared__ int tile[kThreads];
  int value = values[threadIdx.x];
  for (int round = 0; round < 2; ++round) {
    tile[threadIdx.x] = value;
    if (omission != kFirstBarrier) __syncthreads();
    value = tile[kThreads - 1 - threadIdx.x];
    if (omission != kSecondBarrier) __syncthreads();
  }
  values[threadIdx.x] = value;
}

bool restores_values(Omission omission) {
  std::vector<int> values = counting(1024);
  launch(reverse_twice<1024>, 1, 1024, values.data(), omission);
  return values == counting(1024);
}

// Neighbouring bytes belong to different threads, which is no race.
__global__ void swap_partners(uint8_t* values, int distance, unsigned mask) {
  const uint8_t value = values[threadIdx.x ^ distance];
  __syncwarp(mask >> threadIdx.x % 32 & 1 ? mask : ~mask);
  values[threadIdx.x] = value;
}

bool swaps_partners(int distance, unsigned mask) {
  std::vector<uint8_t> values(64);
  std::iota(values.begin(), values.end(), 0);
  launch(swap_partners, 1, 64, values.data(), distance, mask);
  return values[0] == distance && values[distance] == 0;
}

__global__ void count_threads(int* total, bool clear, bool atomic_in_block, bool atomic_in_grid) {
  __shared__ int count;
  if (threadIdx.x == 0 && clear) count = 0;
  __syncthreads();
  atomic_in_block ? atomicAdd(&count, 1) : ++count;
  __syncthreads();
  if (threadIdx.x == 0) atomic_in_grid ? atomicAdd(total, count) : * total += count;
}

bool counts_threads(bool clear, bool atomic_in_block, bool atomic_in_grid) {
  std::vector<int> total{0};
  launch(count_threads, 3, 100, total.data(), clear, atomic_in_block, atomic_in_grid);
  return total[0] == 300;
}

__global__ void count_and_read(int* total, int* seen, bool wait) {
  atomicAdd(total, 1);
  if (wait) __syncthreads();
  seen[threadIdx.x] = *total;
}

struct Powers {
  double values[8];
};

__device__ Powers powers_of(double base) {
  Powers powers;
  for (int k = 0; k < 8; ++k) powers.values[k] = pow(base, k);
  return powers;
}

__global__ void store_returned_structs(Powers* powers, unsigned writers) {
  if (threadIdx.x < writers) powers[0] = powers_of(2 + threadIdx.x);
  if (threadIdx.x < writers) powers[1] = powers_of(3 + threadIdx.x);
}

}  // namespace

SAMPLE(no_barrier_before_read) { return restores_values(faulty ? kFirstBarrier : kNothing); }
SAMPLE(no_barrier_before_reuse) { return restores_values(faulty ? kSecondBarrier : kNothing); }
SAMPLE(warp_barrier_between_warps) { return swaps_partners(faulty ? 32 : 1, kAllLanes); }
SAMPLE(warp_barrier_too_narrow) { return swaps_partners(faulty ? 16 : 8, 0xffff); }
SAMPLE(shared_memory_not_cleared) { return counts_threads(!faulty, true, true); }
SAMPLE(lost_atomic_in_block) { return counts_threads(true, !faulty, true); }
SAMPLE(lost_atomic_in_grid) { return counts_threads(true, true, !faulty); }

SAMPLE(two_writers_of_a_struct) {
  std::vector<Powers> powers(2);
  launch(store_returned_structs, 1, 32, powers.data(), faulty ? 2 : 1);
  return powers[0].values[3] == 8 && powers[1].values[3] == 27;
}

SAMPLE(read_among_atomics) {
  std::vector<int> total{0}, seen(64);
  launch(count_and_read, 1, 64, total.data(), seen.data(), !faulty);
  return all_equal(seen, 64);
}
