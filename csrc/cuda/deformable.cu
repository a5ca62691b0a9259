// Deformable attention. A warp takes a row. Its lanes first hold points, to find their corners, and then
// channels.
#include "common/deformable.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;
constexpr int64_t kMostOwners = 256;  // Each reads all the locations of its head.

PYDET_DEVICE int64_t warp_number() { return int64_t(blockIdx.x) * kWarps + warp_index(); }

template <class T>
struct Corners {
  int32_t pixels[kCorners];  // along S
  T weights[kCorners];

  PYDET_DEVICE Corners of_lane(int lane) const {
    Corners theirs;
    PYDET_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      theirs.pixels[corner] = __shfl_sync(kAllLanes, pixels[corner], lane);
      theirs.weights[corner] = __shfl_sync(kAllLanes, weights[corner], lane);
    }
    return theirs;
  }
};

// A lane's point. Lanes past the end repeat the last one, and are not on the map.
template <class T>
struct LanePoint {
  bool exists;
  int64_t at;
  Deformable::Level level;
  BilinearSample<T> sample;
  Corners<T> corners;

  PYDET_DEVICE LanePoint(const Deformable& problem, int64_t row, int point, bool exists)
      : exists(exists),
        at(row * problem.points + point),
        level(problem.level_of(point)),
        sample{{static_cast<const T*>(problem.locations)[2 * at], T(level.width)},
               {static_cast<const T*>(problem.locations)[2 * at + 1], T(level.height)},
               static_cast<const T*>(problem.weights)[at]} {
    PYDET_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      corners.pixels[corner] = level.first_pixel + int32_t(sample.pixel(corner));
      corners.weights[corner] = sample.weight(corner);
    }
  }

  // The point `first` + lane of a row.
  PYDET_DEVICE LanePoint(const Deformable& problem, int64_t row, int first)
      : LanePoint(problem, row, minimum(first + lane_index(), problem.points - 1),
                  first + lane_index() < problem.points) {}

  PYDET_DEVICE bool is_on_map() const { return exists && sample.touches_map(); }
};

PYDET_DEVICE int64_t origin_of(const Deformable& problem, int64_t row) {
  return problem.origin(row / problem.heads() / problem.queries, row % problem.heads());
}

template <class S>
__global__ void __launch_bounds__(kThreads) attention_kernel(DeformableForward problem) {
  using T = Wide<S>;
  const int64_t row = warp_number(), channels = problem.channels(), stride = problem.pixel_stride();
  if (row >= problem.rows()) return;
  for (int64_t channel = lane_index(); channel - lane_index() < channels; channel += kWarp) {
    const S* const map = problem.value.as<S>() + origin_of(problem, row) + minimum(channel, channels - 1);
    T sum = 0;
    for (int first = 0; first < problem.points; first += kWarp) {
      const LanePoint<T> mine(problem, row, first);
      for (unsigned points = __ballot_sync(kAllLanes, mine.is_on_map()); points;) {
        const Corners<T> corners = mine.corners.of_lane(pop_lane(points));
        PYDET_UNROLL
        for (int corner = 0; corner < kCorners; ++corner)
          sum = std::fma(corners.weights[corner], T(map[corners.pixels[corner] * stride]), sum);
      }
    }
    if (channel < channels) static_cast<S*>(problem.result)[row * channels + channel] = S(sum);
  }
}

// The gradients of the points, and unless the call is deterministic that of the values.
template <class S>
__global__ void __launch_bounds__(kThreads) attention_gradient_kernel(DeformableBackward problem) {
  using T = Wide<S>;
  const int64_t row = warp_number(), channels = problem.channels(), stride = problem.pixel_stride();
  if (row >= problem.rows()) return;
  const int64_t origin = origin_of(problem, row);
  for (int first = 0; first < problem.points; first += kWarp) {
    const LanePoint<T> mine(problem, row, first);
    T dots[kCorners] = {};
    for (unsigned points = __ballot_sync(kAllLanes, mine.is_on_map()); points;) {
      const int lane = pop_lane(points);
      const Corners<T> corners = mine.corners.of_lane(lane);
      T products[kCorners] = {};
      for (int64_t channel = lane_index(); channel < channels; channel += kWarp) {
        const T grad = T(static_cast<const S*>(problem.grad)[row * channels + channel]);
        PYDET_UNROLL
        for (int corner = 0; corner < kCorners; ++corner) {
          const int64_t at = origin + corners.pixels[corner] * stride + channel;
          products[corner] = std::fma(grad, T(problem.value.as<S>()[at]), products[corner]);
          if (!problem.deterministic)
            atomicAdd(static_cast<T*>(problem.by_value) + at, corners.weights[corner] * grad);
        }
      }
      PYDET_UNROLL
      for (int corner = 0; corner < kCorners; ++corner) {
        const T dot = warp_sum(products[corner]);
        if (lane == lane_index()) dots[corner] = dot;
      }
    }
    if (!mine.exists) continue;
    const SampleGradient<T> by = mine.sample.gradient(dots);
    static_cast<T*>(problem.by_locations)[2 * mine.at] = by.x;
    static_cast<T*>(problem.by_locations)[2 * mine.at + 1] = by.y;
    static_cast<T*>(problem.by_weights)[mine.at] = by.attention;
  }
}

// The gradient of the values without atomics. A warp owns every `owners`th pixel of a head, and adds the
// points that touch those in order. Without the second bound, ptxas spills to save registers.
template <class S>
__global__ void __launch_bounds__(kThreads, 4) ordered_value_kernel(DeformableBackward problem, int owners) {
  using T = Wide<S>;
  const int64_t head = warp_number() / owners % problem.heads(),
                image = warp_number() / owners / problem.heads();
  if (image >= problem.value.size[0]) return;
  const int owner = int(warp_number() % owners);
  const int64_t channels = problem.channels(), total = problem.queries * problem.points;
  T* const by_map = static_cast<T*>(problem.by_value) + problem.origin(image, head);
  for (int64_t number = lane_index(); number - lane_index() < total; number += kWarp) {
    const int64_t place = minimum(number, total - 1);
    const int64_t row = (image * problem.queries + place / problem.points) * problem.heads() + head;
    const LanePoint<T> mine(problem, row, int(place % problem.points), number < total);
    bool is_owned = false;
    PYDET_UNROLL
    for (int corner = 0; corner < kCorners; ++corner)
      is_owned |= mine.corners.pixels[corner] % owners == owner;
    for (unsigned points = __ballot_sync(kAllLanes, is_owned && mine.is_on_map()); points;) {
      const int lane = pop_lane(points);
      const Corners<T> corners = mine.corners.of_lane(lane);
      const S* const grad =
          static_cast<const S*>(problem.grad) + __shfl_sync(kAllLanes, row, lane) * channels;
      PYDET_UNROLL
      for (int corner = 0; corner < kCorners; ++corner) {
        if (corners.pixels[corner] % owners != owner) continue;
        T* const pixel = by_map + corners.pixels[corner] * problem.pixel_stride();
        for (int64_t channel = lane_index(); channel < channels; channel += kWarp)
          pixel[channel] += corners.weights[corner] * T(grad[channel]);
      }
    }
  }
}

}  // namespace

template <>
void solve(const DeformableForward& problem, Context& context) {
  with_storage_type(problem.value.dtype, [&](auto stored) {
    launch(context, attention_kernel<decltype(stored)>, ceil_div(problem.rows(), kWarps), kThreads, problem);
  });
}

template <>
void solve(const DeformableBackward& problem, Context& context) {
  with_storage_type(problem.value.dtype, [&](auto stored) {
    using S = decltype(stored);
    fill_bytes(context, static_cast<Wide<S>*>(problem.by_value), element_count(problem.value), 0);
    launch(context, attention_gradient_kernel<S>, ceil_div(problem.rows(), kWarps), kThreads, problem);
    if (!problem.deterministic) return;
    const int64_t owners = clamp<int64_t>(problem.value.size[1] / 16, 1, kMostOwners);
    launch(context, ordered_value_kernel<S>,
           ceil_div(problem.value.size[0] * problem.heads() * owners, kWarps), kThreads, problem,
           int(owners));
  });
}

}  // namespace pydet::cuda
