#include "harness.cuh"

namespace {

__global__ void branch_on_warp(int* values, bool barrier_in_branches) {
  if (threadIdx.x < 32) {
    values[threadIdx.x] = 1;
    if (barrier_in_branches) __syncthreads();
  } else {
    if (barrier_in_branches) __syncthreads();
    values[threadIdx.x] = 1;
  }
  __syncthreads();
}

__global__ void vote_in_half_warp(int* ballots, unsigned mask) {
  if (threadIdx.x < 16) ballots[threadIdx.x] = __ballot_sync(mask, threadIdx.x % 2);
  __syncthreads();
}

bool votes_in_half_warp(unsigned mask) {
  std::vector<int> ballots(16);
  launch(vote_in_half_warp, 1, 32, ballots.data(), mask);
  return all_equal(ballots, 0xaaaa);
}

// Every intrinsic against what the CUDA programming guide says of it, in a block of 8 x 4 x 2 threads.
__global__ void check_intrinsics(int* right, unsigned long long* extremes) {
  const int rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int lane = rank % 32;
  const int64_t big = int64_t{1} << 40;
  bool ok = __shfl_sync(kAllLanes, big + rank, 37) == big + rank - lane + 5;
  ok &= __shfl_xor_sync(kAllLanes, rank + 0.5, 3) == (rank ^ 3) + 0.5;
  ok &= __shfl_up_sync(kAllLanes, rank, 2) == (lane < 2 ? rank : rank - 2);
  ok &= __shfl_down_sync(kAllLanes, rank, 2) == (lane > 29 ? rank : rank + 2);
  ok &= __any_sync(kAllLanes, rank == 40) == (rank >= 32);
  ok &= __all_sync(kAllLanes, rank != 40) == (rank < 32);
  ok &= __syncthreads_or(rank == 40) != 0;
  ok &= __syncthreads_or(false) == 0;
  ok &= __popc(0xf0f0) == 8 && __ffs(0) == 0 && __ffs(8) == 4 && __clz(0) == 32 && __clz(1) == 31;
  ok &= min(1.f, NAN) == 1 && min(NAN, 1.f) == 1 && max(1.f, NAN) == 1 && max(NAN, 1.f) == 1;
  atomicMin(extremes, big + rank);
  atomicMax(extremes + 1, big + rank);
  right[rank] = ok;
  if (lane >= 20) return;
  right[rank] &= __ballot_sync(kAllLanes, true) == 0xfffff;
}

}  // namespace

SAMPLE(barrier_in_branches) {
  std::vector<int> values(64);
  launch(branch_on_warp, 1, 64, values.data(), faulty);
  return all_equal(values, 1);
}

SAMPLE(mask_names_absent_lanes) { return votes_in_half_warp(faulty ? kAllLanes : 0xffff); }
SAMPLE(mask_omits_caller) { return votes_in_half_warp(faulty ? 0xfffe : 0xffff); }

extern "C" [[gnu::visibility("default")]] bool intrinsics() {
  std::vector<int> right(64);
  std::vector<unsigned long long> extremes{~0ull, 0};
  launch(check_intrinsics, 1, dim3(8, 4, 2), right.data(), extremes.data());
  return all_equal(right, 1) && extremes == std::vector{1ull << 40, (1ull << 40) + 63};
}
