// The connected components of soft NMS's boxes, where two are joined if one could lower the other's score.
//
// First each box points at its lowest neighbour, which takes few atomics and finds most of each cluster. A
// union-find then joins those parts.
#pragma once

#include "common/suppression.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

// All pairs are tested, and two indices must fit in 32 bits.
constexpr int64_t kMostClustered = 65535;
constexpr int kClusterTile = 128;
constexpr uint32_t kNoParent = ~0u;

// A parent's index is always below its child's. Other threads are changing them, so they are read by atomics.
PYDET_DEVICE uint32_t find_root(uint32_t* parents, uint32_t box) {
  uint32_t root = box;
  for (uint32_t parent; (parent = atomicMin(parents + root, kNoParent)) != kNoParent;) root = parent;
  if (root != box) atomicMin(parents + box, root);
  return root;
}

PYDET_DEVICE void unite(uint32_t* parents, uint32_t first, uint32_t second) {
  for (;;) {
    first = find_root(parents, first), second = find_root(parents, second);
    if (first == second) return;
    const uint32_t low = minimum(first, second), high = maximum(first, second);
    first = atomicMin(parents + high, low), second = low;
    if (first == kNoParent) return;  // Or else `high` had got a parent meanwhile, which must be joined too.
  }
}

// A block tests a tile of boxes, one to a thread, against an earlier tile or itself. Without `parts` it finds
// the lowest neighbours. With them it unites the parts that overlap.
template <class T>
__global__ void __launch_bounds__(kClusterTile)
    link_kernel(SoftNms problem, const uint32_t* parts, uint32_t* parents) {
  __shared__ Box<T> boxes[kClusterTile];
  __shared__ int64_t labels[kClusterTile];
  __shared__ uint32_t part_of[kClusterTile], pairs_united[kClusterTile];
  const uint32_t size = uint32_t(problem.boxes.size[1]);
  unsigned row = blockIdx.x;
  const unsigned column = take(row, unsigned(ceil_div(size, kClusterTile)));
  if (column > row) return;

  const ScoreDecay<T> decay(problem);
  const auto box_of = [&](uint32_t index) {
    const bool is_in = decay.admit(problem.scores.read<T>(problem.scores.offset(0, index))) > 0;
    return is_in ? read_box<T>(problem.boxes, 0, index) : Box<T>{};  // An empty box overlaps nothing.
  };
  const uint32_t first = column * kClusterTile, loaded = first + threadIdx.x,
                 own = row * kClusterTile + threadIdx.x;
  if (loaded < size) {
    boxes[threadIdx.x] = box_of(loaded), labels[threadIdx.x] = problem.label_of(loaded);
    part_of[threadIdx.x] = parts ? parts[loaded] : loaded;
  }
  pairs_united[threadIdx.x] = kNoParent;
  __syncthreads();
  if (own >= size) return;

  const Box<T> box = box_of(own);
  const int64_t label = problem.label_of(own);
  const uint32_t part = parts ? parts[own] : own, count = minimum<uint32_t>(own - first, kClusterTile);
  for (uint32_t i = 0; i < count; ++i) {
    if (part_of[i] == part || labels[i] != label || !(iou(boxes[i], box) > decay.least_iou)) continue;
    if (!parts) return void(atomicMin(parents + own, first + i));
    // Two parts that overlap do so in many pairs of boxes, of which one is enough.
    const uint32_t pair = part << 16 | part_of[i];
    if (atomicExch(pairs_united + (31 * part + part_of[i]) % kClusterTile, pair) != pair)
      unite(parents, part, part_of[i]);
  }
}

// Replaces each entry of `roots`, or without `has_start` each index, with its root.
__global__ void __launch_bounds__(kClusterTile)
    root_kernel(const uint32_t* parents, uint32_t* roots, bool has_start, uint32_t size) {
  const uint32_t box = blockIdx.x * kClusterTile + threadIdx.x;
  if (box >= size) return;
  uint32_t root = has_start ? roots[box] : box;
  while (parents[root] != kNoParent) root = parents[root];
  roots[box] = root;
}

// For each box, the lowest index in its cluster.
template <class T>
const uint32_t* find_clusters(const SoftNms& problem, Context& context) {
  const int64_t size = problem.boxes.size[1], tiles = ceil_div(size, kClusterTile);
  uint32_t* const roots = context.allocate<uint32_t>(3 * size);
  fill_bytes(context, roots + size, 2 * size, 0xff);
  for (const bool has_parts : {false, true}) {
    uint32_t* const parents = roots + (has_parts ? 2 : 1) * size;
    launch(context, link_kernel<T>, tiles * tiles, kClusterTile, problem, has_parts ? roots : nullptr,
           parents);
    launch(context, root_kernel, tiles, kClusterTile, parents, roots, has_parts, size);
  }
  return roots;
}

}  // namespace
}  // namespace pydet::cuda
