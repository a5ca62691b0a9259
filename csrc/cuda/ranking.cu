// Tiles are sorted in shared memory and then merged, several at a time. No two items are equal, since each
// holds its index, so the result does not depend on the order in which the filter let them through.
#include "common/ranking.h"
#include "cuda/ranking.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = 1024;
constexpr int kRunsPerMerge = 8;

template <class Score>
using Item = Ranked<BitsOf<Score>>;

// Where a pass puts its items. The last pass keeps only their indices.
template <class Score>
struct Destination {
  Item<Score>* items;
  uint32_t* order;

  PYDET_DEVICE void put(int64_t at, Item<Score> item) const {
    if (order) {
      order[at] = item.index;
    } else {
      items[at] = item;
    }
  }
};

template <class Score>
__global__ void __launch_bounds__(kThreads) filter_kernel(Nms problem, Item<Score>* items, uint32_t* sizes) {
  const int64_t candidates = problem.candidates();
  unsigned image = blockIdx.x;
  const uint32_t candidate = take(image, unsigned(ceil_div(candidates, kThreads))) * kThreads + threadIdx.x;
  const Score score = candidate < candidates ? problem.score_of<Score>(image, candidate) : -kInfinity<Score>;
  const bool passes = score > Score(problem.score_threshold);
  const unsigned passing = __ballot_sync(kAllLanes, passes);
  if (!passing) return;
  const uint32_t first =
      __shfl_sync(kAllLanes, lane_index() == 0 ? atomicAdd(&sizes[image], unsigned(__popc(passing))) : 0, 0);
  if (passes)
    items[image * candidates + first + __popc(passing & lanes_below())] = {candidate, rank_key(score)};
}

// A bitonic sort with a thread for each item. Without a filter, items are made from the scores.
template <class Score>
__global__ void __launch_bounds__(kTile)
    sort_tiles_kernel(Nms problem, Ranking ranking, const Item<Score>* filtered,
                      Destination<Score> destination) {
  __shared__ Item<Score> exchange[2][kTile];
  const unsigned thread = threadIdx.x;
  unsigned image = blockIdx.x;
  const uint32_t first = take(image, unsigned(ceil_div(ranking.candidates, kTile))) * kTile;
  const uint32_t size = ranking.size(image), position = first + thread;
  if (first >= size) return;
  const int64_t at = int64_t(image) * ranking.candidates + position;
  Item<Score> mine{~0u, ~BitsOf<Score>(0)};
  if (position < size)
    mine =
        filtered ? filtered[at] : Item<Score>{position, rank_key(problem.score_of<Score>(image, position))};

  int turn = 0;
  PYDET_UNROLL
  for (unsigned length = 2; length <= kTile; length *= 2) {
    if (length > blockDim.x) break;
    PYDET_UNROLL
    for (unsigned distance = length / 2; distance > 0; distance /= 2) {
      Item<Score> other;
      if (distance < kWarp) {
        other = {__shfl_xor_sync(kAllLanes, mine.index, distance),
                 __shfl_xor_sync(kAllLanes, mine.key, distance)};
      } else {
        // Two buffers in turn need only one barrier a step.
        exchange[turn][thread] = mine;
        __syncthreads();
        other = exchange[turn][thread ^ distance];
        turn ^= 1;
      }
      const bool wants_smaller = ((thread & distance) == 0) == ((thread & length) == 0);
      if ((other < mine) == wants_smaller) mine = other;
    }
  }
  if (position < size) destination.put(at, mine);
}

// An item's place in the merged run is the number of smaller items in all the runs. The binary searches
// that count them advance together, so that their loads overlap.
template <class Score>
__global__ void __launch_bounds__(kThreads)
    merge_kernel(Ranking ranking, const Item<Score>* items, uint32_t run, Destination<Score> destination) {
  unsigned image = blockIdx.x;
  const uint32_t position =
      take(image, unsigned(ceil_div(ranking.candidates, kThreads))) * kThreads + threadIdx.x;
  const uint32_t size = ranking.size(image);
  if (position >= size) return;
  const int64_t origin = int64_t(image) * ranking.candidates;
  items += origin;
  const Item<Score> mine = items[position];
  const uint32_t first_run = position / run / kRunsPerMerge * kRunsPerMerge;

  uint32_t cursor[kRunsPerMerge], end[kRunsPerMerge], place = first_run * run;
  PYDET_UNROLL
  for (int k = 0; k < kRunsPerMerge; ++k) {
    cursor[k] = uint32_t(minimum<int64_t>(int64_t(first_run + k) * run, size));
    end[k] = minimum(cursor[k] + run, size);
    place -= cursor[k];
  }
  for (uint32_t step = run; step > 0; step /= 2) {
    PYDET_UNROLL
    for (int k = 0; k < kRunsPerMerge; ++k) {
      const bool inside = cursor[k] + step <= end[k];
      if (inside & (items[inside ? cursor[k] + step - 1 : position] < mine)) cursor[k] += step;
    }
  }
  PYDET_UNROLL
  for (int k = 0; k < kRunsPerMerge; ++k) place += cursor[k];
  destination.put(origin + place, mine);
}

template <class Score>
Ranking rank(const Nms& problem, Context& context) {
  const int64_t images = problem.scores.size[0], candidates = problem.candidates(),
                total = images * candidates;
  const int64_t blocks = images * ceil_div(candidates, kThreads);
  uint32_t* const order = context.allocate<uint32_t>(total);
  Ranking ranking{order, nullptr, uint32_t(candidates)};

  Item<Score>* items =
      problem.has_score_threshold || candidates > kTile ? context.allocate<Item<Score>>(total) : nullptr;
  if (problem.has_score_threshold) {
    uint32_t* const sizes = context.allocate<uint32_t>(images);
    fill_bytes(context, sizes, images, 0);
    launch(context, filter_kernel<Score>, blocks, kThreads, problem, items, sizes);
    ranking.sizes = sizes;
  }

  int threads = kWarp;
  while (threads < std::min<int64_t>(candidates, kTile)) threads *= 2;
  launch(context, sort_tiles_kernel<Score>, images * ceil_div(candidates, kTile), threads, problem, ranking,
         problem.has_score_threshold ? items : nullptr,
         Destination<Score>{items, candidates <= kTile ? order : nullptr});

  Item<Score>* spare = candidates > kTile * kRunsPerMerge ? context.allocate<Item<Score>>(total) : nullptr;
  for (int64_t run = kTile; run < candidates; run *= kRunsPerMerge) {
    launch(context, merge_kernel<Score>, blocks, kThreads, ranking, items, run,
           Destination<Score>{spare, run * kRunsPerMerge >= candidates ? order : nullptr});
    std::swap(items, spare);
  }
  return ranking;
}

}  // namespace

Ranking rank_candidates(const Nms& problem, Context& context) {
  return problem.scores.is_double() ? rank<double>(problem, context) : rank<float>(problem, context);
}

}  // namespace pydet::cuda
