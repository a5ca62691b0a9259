// Soft NMS is serial within a cluster of overlapping boxes, so clusters are dealt out to blocks. A block
// repeatedly takes its best candidate and lowers the scores of those of the same label that it overlaps.
#include "common/ranking.h"
#include "common/suppression.h"
#include "cuda/clusters.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int64_t kMostBlocks = 251, kBoxesForEachBlock = 32;

template <class T>
struct alignas(16) Member {
  Box<T> box;
  uint32_t index;
  int64_t label;
};

// The rank settles which candidate is best; the slot says where the block keeps it.
template <class T>
struct Choice {
  Ranked<BitsOf<T>> rank;
  uint32_t slot;
};

template <class T>
PYDET_DEVICE Choice<T> best_of_warp(Choice<T> mine) {
  PYDET_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const Choice<T> other{{__shfl_xor_sync(kAllLanes, mine.rank.index, distance),
                           __shfl_xor_sync(kAllLanes, mine.rank.key, distance)},
                          __shfl_xor_sync(kAllLanes, mine.slot, distance)};
    if (other.rank < mine.rank) mine = other;
  }
  return mine;
}

// `members` and `scores` have room for all boxes, and `used` counts how much of it blocks have claimed.
// Without `clusters`, each label counts as one.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    soft_nms_kernel(SoftNms problem, const uint32_t* clusters, Member<T>* members, T* scores,
                    unsigned* used) {
  __shared__ unsigned size, filled, first;
  __shared__ Choice<T> choices[2][kThreads / kWarp];
  const ScoreDecay<T> decay(problem);
  const auto for_each_of_mine = [&](auto visit) {
    for (uint32_t index = threadIdx.x; index < problem.boxes.size[1]; index += kThreads) {
      const uint32_t cluster = clusters ? clusters[index] : uint32_t(problem.label_of(index));
      if (cluster % gridDim.x != blockIdx.x) continue;
      const T score = decay.admit(problem.scores.read<T>(problem.scores.offset(0, index)));
      if (score > 0) visit(index, problem.label_of(index), score);
    }
  };

  if (threadIdx.x == 0) size = filled = 0;
  __syncthreads();
  for_each_of_mine([&](uint32_t, int64_t, T) { atomicAdd(&size, 1u); });
  __syncthreads();
  if (threadIdx.x == 0) first = atomicAdd(used, size);
  __syncthreads();
  members += first, scores += first;
  for_each_of_mine([&](uint32_t index, int64_t label, T score) {
    const unsigned slot = atomicAdd(&filled, 1u);
    members[slot] = {read_box<T>(problem.boxes, 0, index), index, label};
    scores[slot] = score;
  });
  __syncthreads();

  constexpr uint32_t kNone = ~0u;
  const Choice<T> nothing{{kNone, ~BitsOf<T>(0)}, kNone};
  Member<T> taken{{}, kNone, 0};  // an empty box lowers nothing
  for (int turn = 0;; turn ^= 1) {
    Choice<T> best = nothing;
    for (uint32_t slot = threadIdx.x; slot < size; slot += kThreads) {
      T score = scores[slot];
      if (score == 0) continue;
      const Member<T> member = members[slot];
      if (member.index == taken.index) {
        static_cast<T*>(problem.result)[member.index] = score;
        scores[slot] = score = 0;
      } else if (const T overlap = iou(taken.box, member.box);
                 overlap > decay.least_iou && member.label == taken.label) {
        scores[slot] = score = decay.lower(score, overlap);
      }
      const Choice<T> choice{{member.index, rank_key(score)}, slot};
      if (score > 0 && choice.rank < best.rank) best = choice;
    }
    best = best_of_warp(best);
    // Two buffers in turn need only one barrier a step.
    if (lane_index() == 0) choices[turn][warp_index()] = best;
    __syncthreads();
    best = best_of_warp(lane_index() < kThreads / kWarp ? choices[turn][lane_index()] : nothing);
    if (best.slot == kNone) return;
    taken = members[best.slot];
  }
}

}  // namespace

template <>
void solve(const SoftNms& problem, Context& context) {
  const int64_t size = problem.boxes.size[1];
  if (size == 0) return;
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    unsigned* const used = context.allocate<unsigned>(1);
    fill_bytes(context, used, 1, 0);
    fill_bytes(context, static_cast<T*>(problem.result), size, 0);
    const bool is_worth_it = size > 2 * kBoxesForEachBlock && size <= kMostClustered;
    const uint32_t* const clusters = is_worth_it ? find_clusters<T>(problem, context) : nullptr;
    const int64_t blocks =
        clusters || problem.labels.data ? minimum(size / kBoxesForEachBlock | 1, kMostBlocks) : 1;
    launch(context, soft_nms_kernel<T>, blocks, kThreads, problem, clusters,
           context.allocate<Member<T>>(size), context.allocate<T>(size), used);
  });
}

}  // namespace pydet::cuda
