// Greedy NMS in rounds of 1,024 ranked candidates, so that memory stays linear. In a round, the whole device
// compares those candidates with each other and with the boxes kept so far; then one block an image settles
// which survive. Labels are part of the comparison, so all classes and images advance together.
#include "common/suppression.h"
#include "cuda/ranking.cuh"

namespace pydet::cuda {
namespace {

constexpr int kRound = 1024;
constexpr int kRoundWords = kRound / kWarp;
constexpr int kCompareThreads = 256;
constexpr int kKeptTile = 64;
constexpr uint32_t kNobody = ~0u;
// Up to this max_det, one block an image is quick enough for whatever the first rounds leave.
constexpr int64_t kFinishableMaxDet = 2048;

// Shape is a Box or a RotatedBox.
template <class Shape>
struct alignas(16) Candidate {
  Shape box;
  uint32_t number;
  int64_t label;
};

template <class Shape>
struct State {
  Nms problem;
  Ranking ranking;
  uint32_t limit;          // of survivors: max_det, or the number of candidates if that is less
  int words;               // in a round, at 32 candidates each
  Candidate<Shape>* kept;  // [B, limit]
  unsigned* rivals;  // [B, words, 32 * words]: for each candidate, those of the round that would suppress it
  unsigned* struck;  // [B, words]: the round's candidates that a kept box suppresses

  // Past the end this repeats the last candidate.
  PYDET_DEVICE Candidate<Shape> read(int64_t image, uint32_t rank, uint32_t size) const {
    const uint32_t number = ranking.at(image, minimum(rank, size - 1));
    Shape box;
    read_shape(problem.boxes, image, problem.box_of(number), problem.format, box);
    return {box, number, problem.label_of(image, number)};
  }

  PYDET_DEVICE bool suppresses(const Candidate<Shape>& a, const Candidate<Shape>& b) const {
    using T = decltype(Shape::area);
    return a.label == b.label && SuppressionRule<T>(problem).suppresses(a.box, b.box);
  }

  PYDET_DEVICE void keep(int64_t image, uint32_t place, const Candidate<Shape>& candidate) const {
    if (kept) kept[image * limit + place] = candidate;
    problem.index[image * problem.max_det + place] = problem.box_of(candidate.number);
    if (problem.label) problem.label[image * problem.max_det + place] = candidate.label;
  }

  PYDET_DEVICE unsigned& rivals_of(int64_t image, int word, int candidate) const {
    return rivals[(image * words + word) * words * kWarp + candidate];
  }

  // The whole block tests its candidates against every `step`-th tile of the kept boxes. Each gets the place
  // of the first that suppresses it, or kNobody.
  PYDET_DEVICE uint32_t first_suppressor(const Candidate<Shape>& mine, int64_t image, uint32_t count,
                                         uint32_t first_tile, uint32_t step, Candidate<Shape>* tile) const {
    uint32_t place = kNobody;
    for (uint32_t first = first_tile * kKeptTile; first < count; first += step * kKeptTile) {
      if (threadIdx.x < kKeptTile)
        tile[threadIdx.x] = kept[image * limit + minimum(first + threadIdx.x, count - 1)];
      __syncthreads();
      if (place == kNobody) {
        unsigned low = suppressors(tile, mine), high = suppressors(tile + kWarp, mine);
        if (low | high) place = first + (low ? pop_lane(low) : kWarp + pop_lane(high));
      }
      __syncthreads();
    }
    return place;
  }

  // A bit for each of 32 others. Touching is rare, so finding it first keeps a warp's lanes together.
  PYDET_DEVICE unsigned suppressors(const Candidate<Shape>* others, const Candidate<Shape>& mine) const {
    unsigned touching = 0, found = 0;
#pragma unroll 8  // any more, and the loads in flight spill registers
    for (int j = 0; j < kWarp; ++j) touching |= unsigned(may_overlap(others[j].box, mine.box)) << j;
    while (touching) {
      const int j = pop_lane(touching);
      found |= unsigned(suppresses(others[j], mine)) << j;
    }
    return found;
  }
};

// A block takes 256 candidates of the round, and either one word of the round or a slice of the kept boxes.
template <class Shape>
__global__ void __launch_bounds__(kCompareThreads, 4)
    compare_kernel(State<Shape> state, uint32_t start, unsigned kept_slices) {
  __shared__ Candidate<Shape> tile[kKeptTile];
  unsigned image = blockIdx.x;
  const int first =
      int(take(image, unsigned(ceil_div(state.words * kWarp, kCompareThreads)))) * kCompareThreads;
  const int slice = int(take(image, state.words + kept_slices)), place = first + int(threadIdx.x);
  const uint32_t size = state.ranking.size(image),
                 count = start == 0 ? 0 : uint32_t(state.problem.count[image]);
  if (start + first >= size || count == state.limit) return;

  if (slice < state.words) {
    if (slice * kWarp >= first + kCompareThreads) return;  // only better ranks can suppress
    if (threadIdx.x < kWarp) tile[threadIdx.x] = state.read(image, start + slice * kWarp + threadIdx.x, size);
    const Candidate<Shape> mine = state.read(image, start + place, size);
    __syncthreads();
    if (slice <= place / kWarp && start + place < size)
      state.rivals_of(image, slice, place) = state.suppressors(tile, mine);
  } else if (uint32_t(slice - state.words) * kKeptTile < count) {
    const Candidate<Shape> mine = state.read(image, start + place, size);
    const uint32_t suppressor =
        state.first_suppressor(mine, image, count, slice - state.words, kept_slices, tile);
    if (state.problem.owner && suppressor != kNobody)
      atomicMin(state.problem.owner + mine.number, suppressor);
    const unsigned struck = __ballot_sync(kAllLanes, suppressor != kNobody);
    if (lane_index() == 0 && struck)
      atomicOr(&state.struck[int64_t(image) * state.words + place / kWarp], struck);
  }
}

// Which of a warp's living candidates survive each other. Every pass settles at least one more lane.
PYDET_DEVICE unsigned settle_warp(bool alive, unsigned rivals) {
  rivals &= lanes_below();
  unsigned survivors = __ballot_sync(kAllLanes, alive), before;
  do {
    before = survivors;
    survivors = __ballot_sync(kAllLanes, alive && !(rivals & before));
  } while (survivors != before);
  return survivors;
}

// The place of the round's first survivor that suppresses a candidate, or kNobody. `end` follows the last's.
template <class Shape>
PYDET_DEVICE uint32_t suppressor_in_round(const State<Shape>& state, const unsigned* survivors,
                                          uint32_t end) {
  uint32_t place = kNobody;
  for (int word = state.words - 1; word >= 0; --word) {
    end -= __popc(survivors[word]);
    unsigned found = word <= warp_index() ? state.rivals_of(0, word, threadIdx.x) & survivors[word] : 0;
    if (found) place = end + __popc(survivors[word] & ((1u << pop_lane(found)) - 1));
  }
  return place;
}

// A thread for each candidate of the round. Warps settle in turn, each after the ones that outrank it.
template <class Shape>
__global__ void __launch_bounds__(kRound) settle_kernel(State<Shape> state, uint32_t start) {
  __shared__ unsigned survivors[kRoundWords];
  const Nms& problem = state.problem;
  const int64_t image = blockIdx.x;
  const int thread = int(threadIdx.x), warp = warp_index();
  const uint32_t size = state.ranking.size(image);
  uint32_t count = start == 0 ? 0 : uint32_t(problem.count[image]);
  if (start > 0 && (start >= size || count == state.limit)) return;

  bool alive = start + thread < size;
  if (start > 0 && state.struck[image * state.words + warp] >> lane_index() & 1) alive = false;
  unsigned rivals[kRoundWords];
  PYDET_UNROLL
  for (int word = 0; word < kRoundWords; ++word) {
    rivals[word] = alive && word <= warp ? state.rivals_of(image, word, thread) : 0;
  }

  uint32_t place = 0;
  PYDET_UNROLL
  for (int word = 0; word < kRoundWords; ++word) {
    if (word >= state.words) break;
    if (word == warp) {
      const unsigned mine = settle_warp(alive, rivals[word]);
      if (lane_index() == 0) survivors[word] = mine;
      alive = mine >> lane_index() & 1;
      place = count + __popc(mine & lanes_below());
    }
    __syncthreads();
    if (word < warp && rivals[word] & survivors[word]) alive = false;
    count += __popc(survivors[word]);
  }

  if (problem.owner && start + thread < size) {
    uint32_t& owner = problem.owner[state.ranking.at(image, start + thread)];
    owner = alive ? place : minimum(owner, suppressor_in_round(state, survivors, count));
  }
  if (alive && place < state.limit) state.keep(image, place, state.read(image, start + thread, size));
  count = minimum(count, state.limit);
  if (thread == 0) problem.count[image] = count;
  if (state.struck && lane_index() == 0) state.struck[image * state.words + warp] = 0;
  if (start > 0 || !problem.label) return;
  for (int64_t i = count + thread; i < problem.max_det; i += blockDim.x) {
    problem.index[image * problem.max_det + i] = problem.label[image * problem.max_det + i] = -1;
  }
}

// Takes all the remaining rounds in one launch, keeping one box at a time. It is only for a max_det far
// below the number of candidates, so no owners are wanted.
template <class Shape>
__global__ void __launch_bounds__(kRound) finish_kernel(State<Shape> state, uint32_t start) {
  __shared__ Candidate<Shape> tile[kKeptTile], latest;
  __shared__ unsigned living[kRoundWords];
  const int64_t image = blockIdx.x;
  const uint32_t size = state.ranking.size(image), count_before = uint32_t(state.problem.count[image]);
  uint32_t count = count_before;
  for (; start < size && count < state.limit; start += kRound) {
    const Candidate<Shape> mine = state.read(image, start + threadIdx.x, size);
    bool alive =
        state.first_suppressor(mine, image, count, 0, 1, tile) == kNobody && start + threadIdx.x < size;
    for (; count < state.limit; ++count) {
      const unsigned mates = __ballot_sync(kAllLanes, alive);
      if (lane_index() == 0) living[warp_index()] = mates;
      __syncthreads();
      const unsigned warps = __ballot_sync(kAllLanes, living[lane_index()] != 0);
      if (!warps) break;
      if (alive && warp_index() == __ffs(int(warps)) - 1 && !(mates & lanes_below())) {
        state.keep(image, count, latest = mine);
        alive = false;
      }
      __syncthreads();
      alive = alive && !state.suppresses(latest, mine);
    }
  }
  if (threadIdx.x == 0 && count != count_before) state.problem.count[image] = count;
}

template <class Shape>
void suppress(const Nms& problem, Context& context) {
  const int64_t images = problem.scores.size[0], candidates = problem.candidates();
  const int64_t limit = std::min(problem.max_det, candidates);
  const int words = int(std::min<int64_t>(ceil_div(candidates, kWarp), kRoundWords));
  const bool one_round = candidates <= kRound;
  const State<Shape> state{problem,
                           rank_candidates(problem, context),
                           uint32_t(limit),
                           words,
                           one_round ? nullptr : context.allocate<Candidate<Shape>>(images * limit),
                           context.allocate<unsigned>(images * words * words * kWarp),
                           one_round ? nullptr : context.allocate<unsigned>(images * words)};

  if (problem.owner) fill_bytes(context, problem.owner, candidates, 0xff);

  // The host cannot know when max_det is reached, and rounds that have nothing to do still cost a launch.
  const int64_t in_rounds = limit > kFinishableMaxDet ? candidates : std::max<int64_t>(4 * kRound, 8 * limit);
  const int64_t groups = images * ceil_div(words * kWarp, kCompareThreads);
  int64_t start = 0;
  for (; start < std::min(candidates, in_rounds); start += kRound) {
    const int64_t kept_slices =
        std::min(ceil_div(std::min(start, limit), kKeptTile), ceil_div(kBlocksToFill, groups));
    launch(context, compare_kernel<Shape>, groups * (words + kept_slices), kCompareThreads, state, start,
           kept_slices);
    launch(context, settle_kernel<Shape>, images, words * kWarp, state, start);
  }
  if (start < candidates) launch(context, finish_kernel<Shape>, images, kRound, state, start);
}

}  // namespace

template <>
void solve(const Nms& problem, Context& context) {
  const int64_t images = problem.scores.size[0];
  if (images == 0 || problem.candidates() == 0 || problem.max_det == 0) {
    fill_bytes(context, problem.count, images, 0);
    fill_bytes(context, problem.index, images * problem.max_det, 0xff);
    if (problem.label) fill_bytes(context, problem.label, images * problem.max_det, 0xff);
    return;
  }
  with_precision(problem.boxes.is_double(), [&](auto real) {
    using T = decltype(real);
    problem.format == BoxFormat::Cxcywhr ? suppress<RotatedBox<T>>(problem, context)
                                         : suppress<Box<T>>(problem, context);
  });
}

}  // namespace pydet::cuda
