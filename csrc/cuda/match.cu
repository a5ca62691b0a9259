// Anchor matching without the IoU matrix: a thread for each anchor. A warp's anchors lie close together, so
// its lanes first test 32 objects at once against the box around them, and only those that touch are
// measured.
#include "common/box.h"
#include "common/matching.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
struct WarpAnchors {
  int64_t image, index;
  Box<T> mine;  // lanes past the end repeat the last anchor
  Box<T> bounds;

  PYDET_DEVICE WarpAnchors(const View& anchors) {
    unsigned block = blockIdx.x;
    index = int64_t(take(block, unsigned(ceil_div(anchors.size[1], kThreads)))) * kThreads + threadIdx.x;
    image = block;
    mine = read_box<T>(anchors, image, minimum(index, anchors.size[1] - 1));
    bounds = {-warp_maximum(-mine.x1), -warp_maximum(-mine.y1), warp_maximum(mine.x2), warp_maximum(mine.y2),
              0};
  }

  // The whole warp calls visit(object, IoU with my anchor), in rising order of objects.
  template <class Visit>
  PYDET_DEVICE void for_each_touching(const Box<T>* objects, int count, Visit visit) const {
    for (int first = 0; first < count; first += kWarp) {
      const int object = first + lane_index();
      for (unsigned hits = __ballot_sync(kAllLanes, object < count && may_overlap(objects[object], bounds));
           hits;) {
        const int hit = first + pop_lane(hits);
        visit(hit, iou(objects[hit], mine));
      }
    }
  }
};

// peaks[image, object] becomes the object's highest IoU.
template <class T>
__global__ void __launch_bounds__(kThreads) peak_kernel(Match problem, PeakBits<T>* peaks) {
  __shared__ Box<T> objects[kThreads];
  __shared__ PeakBits<T> block_peaks[kThreads];
  const WarpAnchors<T> anchors(problem.anchors);
  const int thread = int(threadIdx.x);
  const int64_t total = problem.objects_in(anchors.image);
  for (int64_t first = 0; first < total; first += kThreads) {
    const int count = int(minimum<int64_t>(total - first, kThreads));
    if (thread < count) objects[thread] = read_box<T>(problem.truth, anchors.image, first + thread);
    block_peaks[thread] = 0;
    __syncthreads();
    anchors.for_each_touching(objects, count, [&](int object, T overlap) {
      const T peak = warp_maximum(overlap);
      if (lane_index() == 0 && peak > 0) atomicMax(&block_peaks[object], bit_cast<PeakBits<T>>(peak));
    });
    __syncthreads();
    if (block_peaks[thread] > 0) {
      atomicMax(&peaks[anchors.image * problem.truth.size[1] + first + thread], block_peaks[thread]);
    }
  }
}

// Without `peaks`, no anchor is promoted.
template <class T>
__global__ void __launch_bounds__(kThreads) match_kernel(Match problem, const PeakBits<T>* peaks) {
  __shared__ Box<T> objects[kThreads];
  __shared__ T object_peaks[kThreads];
  const WarpAnchors<T> anchors(problem.anchors);
  const int thread = int(threadIdx.x);
  const int64_t total = problem.objects_in(anchors.image);
  T best_iou = 0;
  int best_object = 0;
  bool promoted = false;
  for (int64_t first = 0; first < total; first += kThreads) {
    const int count = int(minimum<int64_t>(total - first, kThreads));
    if (first > 0) __syncthreads();
    if (thread < count) {
      objects[thread] = read_box<T>(problem.truth, anchors.image, first + thread);
      object_peaks[thread] =
          peaks ? bit_cast<T>(peaks[anchors.image * problem.truth.size[1] + first + thread]) : 0;
    }
    __syncthreads();
    anchors.for_each_touching(objects, count, [&](int object, T overlap) {
      if (overlap > best_iou) best_iou = overlap, best_object = int(first) + object;
      promoted |= overlap > 0 && overlap == object_peaks[object];
    });
  }
  if (anchors.index >= problem.anchors.size[1]) return;
  const int match = match_of(best_iou, best_object, T(problem.high_threshold), T(problem.low_threshold));
  problem.result[anchors.image * problem.anchors.size[1] + anchors.index] = total == 0 ? kBelowLowThreshold
                                                                            : promoted ? best_object
                                                                                       : match;
}

template <class T>
void match(const Match& problem, Context& context) {
  const int64_t blocks = problem.anchors.size[0] * ceil_div(problem.anchors.size[1], kThreads);
  const int64_t objects = problem.truth.size[0] * problem.truth.size[1];
  PeakBits<T>* peaks = nullptr;
  if (problem.allow_low_quality_matches && objects > 0) {
    peaks = context.allocate<PeakBits<T>>(objects);
    fill_bytes(context, peaks, objects, 0);
    launch(context, peak_kernel<T>, blocks, kThreads, problem, peaks);
  }
  launch(context, match_kernel<T>, blocks, kThreads, problem, peaks);
}

}  // namespace

template <>
void solve(const Match& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) { match<decltype(real)>(problem, context); });
}

}  // namespace pydet::cuda
