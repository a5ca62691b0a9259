// RoIPool. The forward pass records where each maximum was, and the backward pass adds its gradient there.
#include "cuda/roi_forward.cuh"
#include "cuda/roi_ordered.cuh"

namespace pydet::cuda {
namespace {

template <class T, bool kWithPlaces>
struct RoiPool {
  using Problem = RoiPoolOperands;
  static constexpr bool kHasPlaces = kWithPlaces;

  RoiGeometry<PoolAxis<T>> geometry;
  Span rows[kWarp], columns[kWarp];  // of the first bins; those of any further are worked out as needed

  PYDET_DEVICE void plan(const Problem& problem, int64_t roi) {
    if (warp_index() == 0) {
      const auto mine = roi_geometry<PoolAxis<T>>(problem, roi);
      const int lane = lane_index();
      if (lane == 0) geometry = mine;
      if (lane < problem.pooled.size[2]) rows[lane] = mine.y.span(lane);
      if (lane < problem.pooled.size[3]) columns[lane] = mine.x.span(lane);
    }
    __syncthreads();
  }

  template <class Read>
  PYDET_DEVICE Pooled<T> pool(int bin_y, int bin_x, Read read) const {
    const Span ys = bin_y < kWarp ? rows[bin_y] : geometry.y.span(bin_y);
    const Span xs = bin_x < kWarp ? columns[bin_x] : geometry.x.span(bin_x);
    const T start = ys.begin < ys.end && xs.begin < xs.end ? -kInfinity<T> : T(0);
    const int width = geometry.x.extent;
    Pooled<T> best{{{start, start, start, start}}, {{-1, -1, -1, -1}}};
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        const Quad<T> pixel = read(y, x);
        PYDET_UNROLL
        for (int k = 0; k < 4; ++k) {
          if (pixel[k] > best.values[k]) best.values[k] = pixel[k], best.places[k] = y * width + x;
        }
      }
    }
    return best;
  }
};

// `sums` has flat planes.
template <class S>
__global__ void __launch_bounds__(kRoiThreads)
    spread_maxima_kernel(RoiPoolOperands problem, View sums, unsigned parts) {
  using T = Wide<S>;
  const View &pooled = problem.pooled, &argmax = problem.argmax;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  const int64_t image = read_roi<T>(problem, roi).image;
  if (image < 0) return;

  BinLanes::for_each(pooled, part, parts, [&](int64_t channel, int channels, int bin_y, int bin_x) {
    Quad<uint32_t> places;
    Quad<T> grad;
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) {
      places[k] = k < channels ? argmax.as<int32_t>()[argmax.offset(roi, channel + k, bin_y, bin_x)] : -1;
      grad[k] = k < channels ? T(pooled.as<S>()[pooled.offset(roi, channel + k, bin_y, bin_x)]) : T(0);
    }
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (places[k] < plane_size(sums))
        atomicAdd(sums.as<T>() + sums.offset(image, channel + k, 0, places[k]), grad[k]);
    }
  });
}

template <class T>
struct PoolSpreader {
  using Problem = RoiPoolOperands;
  using Axis = PoolAxis<T>;

  template <class S>
  PYDET_DEVICE static void add(const Problem& problem, int64_t roi, const Stretch& stretch, T* sums) {
    const View &pooled = problem.pooled, &argmax = problem.argmax;
    const Axis y_axis = roi_geometry<Axis>(problem, roi).y;
    const uint32_t first_pixel = uint32_t(stretch.y * problem.map.size[3] + stretch.x.begin);
    const uint32_t pixels = stretch.x.end - stretch.x.begin;
    for (int64_t first = 0; first < pooled.size[2]; first += kWarp) {
      const int64_t mine = first + lane_index();
      const bool covers_row = mine < pooled.size[2] && contains(y_axis.span(int32_t(mine)), stretch.y);
      for (unsigned bin_rows = __ballot_sync(kAllLanes, covers_row); bin_rows;) {
        const int64_t bin_y = first + pop_lane(bin_rows);
        for (int64_t bin_x = 0; bin_x < pooled.size[3]; ++bin_x) {
          const uint32_t i =
              argmax.as<int32_t>()[argmax.offset(roi, stretch.channel, bin_y, bin_x)] - first_pixel;
          const T upstream = T(pooled.as<S>()[pooled.offset(roi, stretch.channel, bin_y, bin_x)]);
          if (i < pixels) sums[i] += upstream;
        }
      }
    }
  }
};

template <class S>
void spread(const RoiPoolBackward& problem, Context& context) {
  const int64_t rois = problem.pooled.size[0];
  if (rois == 0 || element_count(problem.map) == 0) {
    return fill_bytes(context, problem.map.as<S>(), element_count(problem.map), 0);
  }
  if (problem.deterministic) return spread_in_order<S, PoolSpreader<Wide<S>>>(problem, context);

  const unsigned parts = blocks_per_roi(problem, BinLanes::pieces(problem.pooled));
  accumulate_into<S>(problem.map, context, [&](const View& sums) {
    launch(context, spread_maxima_kernel<S>, rois * parts, kRoiThreads, problem, sums, parts);
  });
}

}  // namespace

template <>
void solve(const RoiPoolForward& problem, Context& context) {
  with_storage_type(problem.map.dtype, [&](auto stored) {
    using S = decltype(stored);
    if (problem.argmax.data) return pool_rois<S, RoiPool<Wide<S>, true>>(problem, context);
    pool_rois<S, RoiPool<Wide<S>, false>>(problem, context);
  });
}

template <>
void solve(const RoiPoolBackward& problem, Context& context) {
  with_storage_type(problem.map.dtype, [&](auto stored) { spread<decltype(stored)>(problem, context); });
}

}  // namespace pydet::cuda
