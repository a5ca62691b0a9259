// The forward kernels of both RoI operators. An Operator lives in shared memory and has:
//   plan(problem, roi)        called by the whole block; works out the RoI's geometry once
//   geometry                  valid after that
//   pool(bin y, bin x, read)  four channels of a bin, where read(y, x) gives those of a pixel
#pragma once

#include "cuda/roi_blocks.cuh"

namespace pydet::cuda {
namespace {

template <class T>
struct Pooled {
  Quad<T> values;
  Quad<int32_t> places;  // only for an Operator with kHasPlaces
};

template <class T, class Operator, class Read>
PYDET_DEVICE Pooled<T> pool_or_nan(const Operator& op, int bin_y, int bin_x, Read read) {
  if (op.geometry.image >= 0) return op.pool(bin_y, bin_x, read);
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  return {{{kNan, kNan, kNan, kNan}}, {{-1, -1, -1, -1}}};
}

// Given a census, it leaves the busy images to the kernel by channels. One kernel for both would spill
// registers.
template <class S, class Operator>
__global__ void __launch_bounds__(kRoiThreads, 4)
    pool_by_bins_kernel(typename Operator::Problem problem, Busy busy, unsigned parts) {
  using T = Wide<S>;
  __shared__ Operator op;
  const View &map = problem.map, &pooled = problem.pooled;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  op.plan(problem, roi);
  if (op.geometry.image == kOtherLevel || (busy.rois_in && busy.has(op.geometry.image))) return;

  BinLanes::for_each(pooled, part, parts, [&](int64_t channel, int channels, int bin_y, int bin_x) {
    const int64_t origin = map.offset(op.geometry.image, channel);
    const Pooled<T> result = pool_or_nan<T>(op, bin_y, bin_x, [&](int y, int x) {
      const S* const pixel = map.as<S>() + origin + map.offset(0, 0, y, x);
      Quad<T> values;
      PYDET_UNROLL
      for (int k = 0; k < 4; ++k) values[k] = k < channels ? T(pixel[k * map.stride[1]]) : T(0);
      return values;
    });
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (k >= channels) break;
      const int64_t at = pooled.offset(roi, channel + k, bin_y, bin_x);
      pooled.as<S>()[at] = S(result.values[k]);
      if constexpr (Operator::kHasPlaces) problem.argmax.template as<int32_t>()[at] = result.places[k];
    }
  });
}

// Half a warp to a bin where a whole one's tile would not fit in shared memory.
template <class S, class Operator>
using LanesFor = ChannelLanes<sizeof(Wide<S>) == 4 && !Operator::kHasPlaces ? kWarp : kWarp / 2>;

// `map` has channel quads, and holds the busy images.
template <class S, class Operator>
__global__ void __launch_bounds__(kRoiThreads, 4)
    pool_by_channels_kernel(typename Operator::Problem problem, View map, Busy busy, unsigned parts) {
  using T = Wide<S>;
  using Lanes = LanesFor<S, Operator>;
  __shared__ Operator op;
  __shared__ T values[Lanes::kTileSize];
  __shared__ int32_t places[Operator::kHasPlaces ? Lanes::kTileSize : 1];
  const View& pooled = problem.pooled;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  op.plan(problem, roi);
  if (op.geometry.image == kOtherLevel || !busy.has(op.geometry.image)) return;

  Lanes::for_each_piece(pooled, part, parts, [&](const Lanes& piece) {
    piece.for_each_quad(pooled, [&](int64_t channel, int bin_y, int bin_x, int slot) {
      const int64_t origin = map.offset(op.geometry.image) + channel;
      const Pooled<T> result = pool_or_nan<T>(op, bin_y, bin_x, [&](int y, int x) {
        const Quad<S> pixel =
            *reinterpret_cast<const Quad<S>*>(map.as<S>() + origin + map.offset(0, 0, y, x));
        return Quad<T>{{T(pixel[0]), T(pixel[1]), T(pixel[2]), T(pixel[3])}};
      });
      PYDET_UNROLL
      for (int k = 0; k < 4; ++k) {
        values[slot + k * Lanes::kNextInQuad] = result.values[k];
        if constexpr (Operator::kHasPlaces) places[slot + k * Lanes::kNextInQuad] = result.places[k];
      }
    });
    __syncthreads();
    piece.for_each_element(pooled, roi, [&](int slot, int64_t at) {
      pooled.as<S>()[at] = S(values[slot]);
      if constexpr (Operator::kHasPlaces) problem.argmax.template as<int32_t>()[at] = places[slot];
    });
    __syncthreads();
  });
}

template <class S, class Operator>
void pool_rois_by_bins(const typename Operator::Problem& problem, Context& context, Busy busy = {}) {
  const unsigned parts = blocks_per_roi(problem, BinLanes::pieces(problem.pooled));
  launch(context, pool_by_bins_kernel<S, Operator>, problem.pooled.size[0] * parts, kRoiThreads, problem,
         busy, parts);
}

template <class S, class Operator>
void pool_rois(const typename Operator::Problem& problem, Context& context) {
  if (element_count(problem.pooled) == 0) return;
  if (!suits_channel_lanes<S>(problem, kPixelsForEachRead))
    return pool_rois_by_bins<S, Operator>(problem, context);
  const Busy busy = find_busy_images<S>(problem, kPixelsForEachRead, context);
  View map = problem.map;
  if (!has_channel_quads<S>(map)) {
    map = workspace_like<S>(map, true, context);
    relayout<S, S>(problem.map, {}, busy, map, context);
  }
  const unsigned parts = blocks_per_roi(problem, LanesFor<S, Operator>::pieces(problem.pooled));
  launch(context, pool_by_channels_kernel<S, Operator>, problem.pooled.size[0] * parts, kRoiThreads, problem,
         map, busy, parts);
  if (busy.rois_in) pool_rois_by_bins<S, Operator>(problem, context, busy);
}

}  // namespace
}  // namespace pydet::cuda
