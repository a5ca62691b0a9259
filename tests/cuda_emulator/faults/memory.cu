#include "harness.cuh"

namespace {

struct alignas(16) Quad {
  int values[4];
};

__global__ void fill(int* values, int size, bool check_bounds) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size || !check_bounds) values[i] = 7;
}

__device__ void copy(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x]; }

template <int kTileSize>
__global__ void copy_through_tile(int* to, const int* from) {
  __shared__ int tile[kTileSize];
  copy(tile, from);
  __syncthreads();
  copy(to, tile);
}

__global__ void copy_quad(int* to, const int* from) {
  *reinterpret_cast<Quad*>(to) = *reinterpret_cast<const Quad*>(from);
}

template <typename Index>
__global__ void multiply(int64_t* offset, Index row, Index width) {
  *offset = row * width;
}

}  // namespace

SAMPLE(global_overrun) {
  std::vector<int> values(127);
  launch(fill, 2, 64, values.data(), 127, !faulty);
  return all_equal(values, 7);
}

SAMPLE(shared_overrun) {
  std::vector<int> to(64), from = counting(64);
  launch(faulty ? copy_through_tile<63> : copy_through_tile<64>, 1, 64, to.data(), from.data());
  return to == from;
}

SAMPLE(misaligned_vector) {
  std::vector<int> to(4), from = counting(8);
  launch(copy_quad, 1, 1, to.data(), from.data() + (faulty ? 1 : 4));
  return to == std::vector{4, 5, 6, 7};
}

SAMPLE(narrow_offset) {
  std::vector<int64_t> offset{0};
  if (faulty) {
    launch(multiply<int32_t>, 1, 1, offset.data(), 1 << 16, 1 << 16);
  } else {
    launch(multiply<int64_t>, 1, 1, offset.data(), 1 << 16, 1 << 16);
  }
  return offset[0] == int64_t{1} << 32;
}
