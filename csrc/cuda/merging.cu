// Boxes are sorted by their owners, and a warp adds up one survivor's in a fixed order. With no atomic
// additions, sums repeat exactly.
#include "common/merging.h"
#include "cuda/ranking.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 256;

// Scores that rank the boxes by owner, and then by index.
__global__ void __launch_bounds__(kThreads) owner_score_kernel(Merge problem, double* scores) {
  const int64_t box = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (box < problem.boxes.size[1]) scores[box] = -double(problem.owner[box]);
}

__global__ void __launch_bounds__(kThreads) blend_kernel(Merge problem, Ranking by_owner) {
  const int64_t place = int64_t(blockIdx.x) * (kThreads / kWarp) + warp_index();
  if (place >= problem.merged.size[0]) return;
  uint32_t first = 0;
  for (uint32_t end = by_owner.candidates; first < end;) {
    const uint32_t middle = (first + end) / 2;
    if (problem.owner[by_owner.at(0, middle)] < place) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }

  const int64_t survivor = problem.index[place];
  Blend blend = Blend::start(problem, survivor);
  for (uint32_t rank = first + lane_index(); rank < by_owner.candidates; rank += kWarp) {
    const uint32_t box = by_owner.at(0, rank);
    if (problem.owner[box] != place) break;
    if (box != survivor) blend.add(problem, Blend::of(problem, survivor, box));
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    Blend other;
    other.weight = __shfl_xor_sync(kAllLanes, blend.weight, distance);
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) other.values[k] = __shfl_xor_sync(kAllLanes, blend.values[k], distance);
    blend.add(problem, other);
  }
  if (lane_index() == 0) blend.write(problem, place);
}

}  // namespace

template <>
void solve(const Merge& problem, Context& context) {
  const int64_t size = problem.boxes.size[1];
  if (size == 0) return;
  Nms sort{};
  sort.scores = {context.allocate<double>(size), DType::Float64, {1, size, 1, 1}, {0, 1, 0, 0}};
  launch(context, owner_score_kernel, ceil_div(size, kThreads), kThreads, problem, sort.scores.as<double>());
  launch(context, blend_kernel, ceil_div(problem.merged.size[0], kThreads / kWarp), kThreads, problem,
         rank_candidates(sort, context));
}

}  // namespace pydet::cuda
