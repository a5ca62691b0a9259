// Label assignment. A warp takes an object and a slice of the points, and keeps the best points in its lanes.
// One warp then picks the object's best among those of its slices. Claims meet in atomic minima, whose order
// does not matter.
#include "common/assignment.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;

struct Span {
  int64_t begin, end;
};

// The object of a warp, where each has `slices` warps. Its area is 0 if there is none.
template <class T>
struct WarpObject {
  int slices, slice;
  int64_t row, image, number;
  Box<T> box{};

  PYDET_DEVICE explicit WarpObject(const Assignment& problem, int slices = 1) : slices(slices) {
    const int64_t warp = int64_t(blockIdx.x) * kWarps + warp_index();
    slice = int(warp % slices), row = warp / slices;
    image = row / problem.truth.size[1], number = row % problem.truth.size[1];
    if (image < problem.images() && number < problem.objects_in(image))
      box = problem.object<T>(image, number);
  }

  // -1 if it claims nothing.
  PYDET_DEVICE int64_t label(const ByPrediction& problem) const {
    return box.area > 0 ? problem.label_of(image, number) : -1;
  }

  PYDET_DEVICE Span slice_of(Span points) const {
    const int64_t length = ceil_div(points.end - points.begin, slices), begin = points.begin + slice * length;
    return {begin, minimum(begin + length, points.end)};
  }

  PYDET_DEVICE void stake(const Assignment& problem, int64_t point, float priority) const {
    atomicMin(reinterpret_cast<unsigned long long*>(problem.claims_in(image) + point),
              make_claim(priority, number));
  }
};

// The point of a thread.
struct ThreadPoint {
  int64_t at, image, number;

  PYDET_DEVICE explicit ThreadPoint(const Assignment& problem)
      : at(int64_t(blockIdx.x) * kThreads + threadIdx.x),
        image(at / problem.point_count),
        number(at % problem.point_count) {}

  // Turns its claim into an index.
  PYDET_DEVICE int settle(const Assignment& problem) const {
    const int object = index_of(Claim(problem.index[at]));
    problem.index[at] = object;
    return object;
  }
};

// The best 32 of claim_of(begin) to claim_of(end - 1) that are not below `least`, one in each lane. Only the
// first `places` lanes are sure to be right.
template <class ClaimOf>
PYDET_DEVICE Claim best_in_lanes(int64_t begin, int64_t end, int places, Claim least, ClaimOf claim_of) {
  Claim mine = kNoClaim, to_beat = kNoClaim;
  for (int64_t point = begin + lane_index(); point - lane_index() < end; point += kWarp) {
    Claim offer = point < end ? claim_of(point) : kNoClaim;
    if (offer < least) offer = kNoClaim;
    for (unsigned hits = __ballot_sync(kAllLanes, offer < to_beat); hits;
         hits &= __ballot_sync(kAllLanes, offer < to_beat)) {
      const Claim entry = __shfl_sync(kAllLanes, offer, pop_lane(hits));
      const Claim before = __shfl_up_sync(kAllLanes, mine, 1);
      if (entry < mine) mine = lane_index() > 0 && entry < before ? before : entry;
      to_beat = __shfl_sync(kAllLanes, mine, places - 1);
    }
  }
  return mine;
}

// Some lane calls visit(rank, claim) for each of the best `count` claims.
template <class ClaimOf, class Visit>
PYDET_DEVICE void for_each_best(int64_t begin, int64_t end, int count, ClaimOf claim_of, Visit visit) {
  Claim least = 0;
  for (int done = 0; done < count; done += kWarp) {
    const int places = minimum(count - done, int(kWarp));
    const Claim mine = best_in_lanes(begin, end, places, least, claim_of);
    if (lane_index() < places && mine != kNoClaim) visit(done + lane_index(), mine);
    least = __shfl_sync(kAllLanes, mine, places - 1);
    if (least++ == kNoClaim) return;
  }
}

// For each object, `lists` rankings. Each holds the best `places` claims of every slice, or kNoClaim.
struct Shortlists {
  Claim* claims;  // [objects, lists, slices, places]
  int lists, slices, places;

  PYDET_DEVICE Claim* of(int64_t row, int list) const {
    return claims + (row * lists + list) * slices * places;
  }

  template <class T, class ClaimOf>
  PYDET_DEVICE void enter(const WarpObject<T>& object, int list, Span points, ClaimOf claim_of) const {
    const Span own = object.slice_of(points);
    Claim* const best = of(object.row, list) + int64_t(object.slice) * places;
    for_each_best(own.begin, own.end, places, claim_of, [&](int rank, Claim claim) { best[rank] = claim; });
  }

  template <class Visit>
  PYDET_DEVICE void for_each_winner(int64_t row, int list, int count, Visit visit) const {
    const Claim* const all = of(row, list);
    for_each_best(0, int64_t(slices) * places, count, [&](int64_t i) { return all[i]; }, visit);
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads) task_aligned_search_kernel(TaskAligned problem, Shortlists best) {
  const WarpObject<T> object(problem, best.slices);
  const int64_t label = object.label(problem);
  if (label < 0) return;
  const Box<T> region = problem.region_of(object.box);
  best.enter(object, 0, {0, problem.point_count}, [&](int64_t point) -> Claim {
    if (!is_inside(problem.point<T>(point), region)) return kNoClaim;
    const T overlap = problem.predicted_overlap(object.image, point, object.box);
    return make_claim(float(problem.alignment(problem.score<T>(object.image, point, label), overlap)), point);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) task_aligned_kernel(TaskAligned problem, Shortlists best) {
  const WarpObject<T> object(problem);
  if (object.label(problem) < 0) return;
  best.for_each_winner(object.row, 0, problem.topk, [&](int, Claim claim) {
    const int point = index_of(claim);
    object.stake(problem, point, float(problem.predicted_overlap(object.image, point, object.box)));
  });
}

// `quality` becomes the alignment, and peaks[image, object] its largest value and the largest IoU.
template <class T>
__global__ void __launch_bounds__(kThreads) alignment_kernel(TaskAligned problem, PeakBits<T>* peaks) {
  const ThreadPoint point(problem);
  if (point.image >= problem.images()) return;
  T alignment = 0;
  if (const int object = point.settle(problem); object >= 0) {
    const T overlap =
        problem.predicted_overlap(point.image, point.number, problem.object<T>(point.image, object));
    alignment = problem.alignment(
        problem.score<T>(point.image, point.number, problem.label_of(point.image, object)), overlap);
    peaks += 2 * (point.image * problem.truth.size[1] + object);
    if (alignment > 0) atomicMax(peaks, bit_cast<PeakBits<T>>(alignment));
    if (overlap > 0) atomicMax(peaks + 1, bit_cast<PeakBits<T>>(overlap));
  }
  static_cast<T*>(problem.quality)[point.at] = alignment;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    normalising_kernel(TaskAligned problem, const PeakBits<T>* peaks) {
  const ThreadPoint point(problem);
  if (point.image >= problem.images() || problem.index[point.at] < 0) return;
  peaks += 2 * (point.image * problem.truth.size[1] + problem.index[point.at]);
  T& quality = static_cast<T*>(problem.quality)[point.at];
  quality = problem.normalised(quality, bit_cast<T>(peaks[0]), bit_cast<T>(peaks[1]));
}

// Marks the points that are near any object.
template <class T>
__global__ void __launch_bounds__(kThreads)
    candidates_kernel(SimOta problem, int slices, unsigned* is_candidate) {
  const WarpObject<T> object(problem, slices);
  if (object.label(problem) < 0) return;
  const Span own = object.slice_of({0, problem.point_count});
  for (int64_t point = own.begin + lane_index(); point < own.end; point += kWarp) {
    if (is_near(problem.point<T>(point), centre_of(object.box), problem.reach<T>(point))) {
      atomicOr(is_candidate + object.image * problem.point_count + point, 1u);
    }
  }
}

__global__ void __launch_bounds__(kThreads)
    background_kernel(SimOta problem, const unsigned* is_candidate, double* background) {
  const ThreadPoint point(problem);
  if (point.image < problem.images() && is_candidate[point.at]) {
    background[point.at] = problem.background_cost(point.image, point.number);
  }
}

enum SimOtaList { kByIou, kByCost, kSimOtaLists };

// No IoU is above 1, so the dynamic k is at most topk.
template <class T>
__global__ void __launch_bounds__(kThreads)
    simota_search_kernel(SimOta problem, Shortlists best, const unsigned* is_candidate,
                         const double* background) {
  const WarpObject<T> object(problem, best.slices);
  const int64_t label = object.label(problem), origin = object.image * problem.point_count;
  if (label < 0) return;
  const auto overlap = [&](int64_t point) { return problem.predicted_iou(object.image, point, object.box); };
  best.enter(object, kByIou, {0, problem.point_count}, [&](int64_t point) -> Claim {
    if (!is_candidate[origin + point]) return kNoClaim;
    return make_claim(float(overlap(point)), point);
  });
  best.enter(object, kByCost, {0, problem.point_count}, [&](int64_t point) -> Claim {
    if (!is_near(problem.point<T>(point), centre_of(object.box), problem.reach<T>(point))) return kNoClaim;
    const double score = problem.score<double>(object.image, point, label);
    return make_claim(problem.priority(background[origin + point], score, overlap(point)), point);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) simota_kernel(SimOta problem, Shortlists best) {
  const WarpObject<T> object(problem);
  if (object.label(problem) < 0) return;
  double sum = 0;
  best.for_each_winner(object.row, kByIou, problem.topk,
                       [&](int, Claim claim) { sum += priority_of(claim); });
  best.for_each_winner(object.row, kByCost, problem.dynamic_k(warp_sum(sum)),
                       [&](int, Claim claim) { object.stake(problem, index_of(claim), priority_of(claim)); });
}

template <class T>
__global__ void __launch_bounds__(kThreads) assigned_iou_kernel(SimOta problem) {
  const ThreadPoint point(problem);
  if (point.image >= problem.images()) return;
  const int object = point.settle(problem);
  static_cast<T*>(problem.quality)[point.at] =
      object < 0 ? T(0)
                 : problem.predicted_iou(point.image, point.number, problem.object<T>(point.image, object));
}

// There is a list for each level. Without the second bound, ptxas spills to save registers.
template <class T>
__global__ void __launch_bounds__(kThreads, 4) atss_search_kernel(Atss problem, Shortlists nearest) {
  const WarpObject<T> object(problem, nearest.slices);
  if (!(object.box.area > 0)) return;
  const auto by_distance = [&](int64_t anchor) {
    return make_claim(-float(squared_distance(centre_of(problem.anchor<T>(anchor)), centre_of(object.box))),
                      anchor);
  };
  for (int level = 0; level < problem.levels; ++level)
    nearest.enter(object, level, {problem.level_starts[level], problem.level_starts[level + 1]}, by_distance);
}

// Each object has room for `count` candidates. It needs the second bound too.
template <class T>
__global__ void __launch_bounds__(kThreads, 4)
    atss_kernel(Atss problem, Shortlists nearest, Claim* candidates, int count) {
  const WarpObject<T> object(problem);
  if (!(object.box.area > 0)) return;
  candidates += object.row * count;
  double sum = 0, squares = 0;
  for (int level = 0, listed = 0; level < problem.levels; ++level) {
    const int begin = problem.level_starts[level], end = problem.level_starts[level + 1];
    nearest.for_each_winner(object.row, level, problem.topk, [&](int rank, Claim claim) {
      const float overlap = float(iou(object.box, problem.anchor<T>(index_of(claim))));
      candidates[listed + rank] = make_claim(overlap, index_of(claim)), sum += overlap;
    });
    listed += minimum(end - begin, problem.topk);
  }
  __syncwarp();
  const double mean = warp_sum(sum) / count;
  for (int i = lane_index(); i < count; i += kWarp)
    squares += (priority_of(candidates[i]) - mean) * (priority_of(candidates[i]) - mean);
  const float threshold = problem.threshold(mean, warp_sum(squares), count);
  for (int i = lane_index(); i < count; i += kWarp) {
    const Claim claim = candidates[i];
    if (priority_of(claim) >= threshold &&
        is_inside(centre_of(problem.anchor<T>(index_of(claim))), object.box)) {
      object.stake(problem, index_of(claim), priority_of(claim));
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) fcos_kernel(Fcos problem, int slices) {
  const WarpObject<T> object(problem, slices);
  if (!(object.box.area > 0)) return;
  const Span own = object.slice_of({0, problem.point_count});
  for (int64_t point = own.begin + lane_index(); point < own.end; point += kWarp) {
    if (problem.suits(point, object.box)) object.stake(problem, point, -float(object.box.area));
  }
}

__global__ void __launch_bounds__(kThreads) settling_kernel(Assignment problem) {
  if (const ThreadPoint point(problem); point.image < problem.images()) point.settle(problem);
}

// Enough to fill the GPU. But one warp reads `topk` claims of every slice, which must not take much longer
// than the search of a slice.
int slices_for(int64_t objects, int64_t points, int topk) {
  const int64_t to_fill = ceil_div(kBlocksToFill * kWarps, std::max<int64_t>(objects, 1));
  const auto balanced = int64_t(2 * std::sqrt(double(points) / topk));
  return int(std::max<int64_t>(1, std::min({to_fill, balanced, points / kWarp})));
}

// The sizes of the three kinds of launch. It starts with no point claimed.
struct Launches {
  int64_t objects, points;
  int slices, places;
  int64_t object_blocks, slice_blocks, point_blocks;

  Launches(const Assignment& problem, int topk, Context& context)
      : objects(problem.images() * problem.truth.size[1]),
        points(problem.images() * problem.point_count),
        slices(slices_for(objects, problem.point_count, topk)),
        places(int(std::min<int64_t>(topk, ceil_div(problem.point_count, slices)))),
        object_blocks(ceil_div(objects, kWarps)),
        slice_blocks(ceil_div(objects * slices, kWarps)),
        point_blocks(ceil_div(points, kThreads)) {
    fill_bytes(context, problem.index, points, 0xff);
  }

  Shortlists shortlists(int lists, Context& context) const {
    const int64_t count = objects * lists * slices * places;
    Claim* const claims = context.allocate<Claim>(count);
    fill_bytes(context, claims, count, 0xff);
    return {claims, lists, slices, places};
  }
};

}  // namespace

template <>
void solve(const TaskAligned& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    const Launches sizes(problem, problem.topk, context);
    const Shortlists best = sizes.shortlists(1, context);
    PeakBits<T>* const peaks = context.allocate<PeakBits<T>>(2 * sizes.objects);
    fill_bytes(context, peaks, 2 * sizes.objects, 0);
    launch(context, task_aligned_search_kernel<T>, sizes.slice_blocks, kThreads, problem, best);
    launch(context, task_aligned_kernel<T>, sizes.object_blocks, kThreads, problem, best);
    launch(context, alignment_kernel<T>, sizes.point_blocks, kThreads, problem, peaks);
    launch(context, normalising_kernel<T>, sizes.point_blocks, kThreads, problem, peaks);
  });
}

template <>
void solve(const SimOta& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    const Launches sizes(problem, problem.topk, context);
    const Shortlists best = sizes.shortlists(kSimOtaLists, context);
    unsigned* const is_candidate = context.allocate<unsigned>(sizes.points);
    double* const background = context.allocate<double>(sizes.points);
    fill_bytes(context, is_candidate, sizes.points, 0);
    launch(context, candidates_kernel<T>, sizes.slice_blocks, kThreads, problem, sizes.slices, is_candidate);
    launch(context, background_kernel, sizes.point_blocks, kThreads, problem, is_candidate, background);
    launch(context, simota_search_kernel<T>, sizes.slice_blocks, kThreads, problem, best, is_candidate,
           background);
    launch(context, simota_kernel<T>, sizes.object_blocks, kThreads, problem, best);
    launch(context, assigned_iou_kernel<T>, sizes.point_blocks, kThreads, problem);
  });
}

template <>
void solve(const Atss& problem, Context& context) {
  const Launches sizes(problem, problem.topk, context);
  const Shortlists nearest = sizes.shortlists(problem.levels, context);
  int count = 0;
  for (int level = 0; level < problem.levels; ++level) {
    count += std::min(problem.level_starts[level + 1] - problem.level_starts[level], problem.topk);
  }
  Claim* const candidates = context.allocate<Claim>(sizes.objects * count);
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    launch(context, atss_search_kernel<T>, sizes.slice_blocks, kThreads, problem, nearest);
    launch(context, atss_kernel<T>, sizes.object_blocks, kThreads, problem, nearest, candidates, count);
  });
  launch(context, settling_kernel, sizes.point_blocks, kThreads, problem);
}

template <>
void solve(const Fcos& problem, Context& context) {
  const Launches sizes(problem, 1, context);
  with_precision(problem.is_double(), [&](auto real) {
    launch(context, fcos_kernel<decltype(real)>, sizes.slice_blocks, kThreads, problem, sizes.slices);
  });
  launch(context, settling_kernel, sizes.point_blocks, kThreads, problem);
}

}  // namespace pydet::cuda
