// The RoI kernels are quickest with a warp's lanes on adjacent channels. This gets the data into that layout.
#pragma once

#include "common/roi.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kRelayoutThreads = 256;
constexpr int kRelayoutTile = 64;
constexpr int kCensusThreads = 512;

// A map is transposed once its RoIs have an output for this many of its pixels. Going backward that pays
// sooner, since no cache spares a scattered atomic its trip to memory.
constexpr int kPixelsForEachRead = 4, kPixelsForEachAtomic = 16;
// With this many outputs for each pixel, counting the RoIs would cost as much as it could save.
constexpr int kOutputsToSkipCensus = 4;

// Whether every pixel's channels can be moved as aligned quads.
template <class S>
bool has_channel_quads(const View& view) {
  return view.stride[1] == 1 && reinterpret_cast<uintptr_t>(view.data) % alignof(Quad<S>) == 0 &&
         (view.size[1] | view.stride[0] | view.stride[2] | view.stride[3]) % 4 == 0;
}

// Whether there are channels enough for the lanes, and either the map has them adjacent already or there may
// be RoIs enough to pay for transposing it.
template <class S>
bool suits_channel_lanes(const RoiOperands& operands, int pixels_for_each_output) {
  const View& map = operands.map;
  if (map.size[1] < kWarp || map.size[1] % 4 != 0 || !has_flat_planes(operands.pooled)) return false;
  return has_channel_quads<S>(map) ||
         (has_flat_planes(map) &&
          pixels_for_each_output * element_count(operands.pooled) >= element_count(map));
}

// The images whose maps are worth transposing. Only the device can know how many RoIs each has on this level
// of a pyramid, so the choice is made there.
struct Busy {
  const uint32_t* rois_in = nullptr;  // null for all images
  uint32_t least = 0;

  PYDET_DEVICE bool has(int64_t image) const { return !rois_in || image < 0 || rois_in[image] >= least; }
};

template <class T>
__global__ void __launch_bounds__(kCensusThreads) census_kernel(RoiOperands operands, uint32_t* rois_in) {
  for (int64_t image = threadIdx.x; image < operands.map.size[0]; image += kCensusThreads) rois_in[image] = 0;
  __syncthreads();
  for (int64_t roi = threadIdx.x; roi < operands.pooled.size[0]; roi += kCensusThreads) {
    const int64_t image = read_roi<T>(operands, roi).image;
    if (image >= 0) atomicAdd(rois_in + image, 1u);
  }
}

template <class S>
Busy find_busy_images(const RoiOperands& operands, int pixels_for_each_output, Context& context) {
  const View &map = operands.map, &pooled = operands.pooled;
  const bool has_every_roi = map.size[0] == 1 && operands.least_area == 0 && std::isinf(operands.most_area);
  if (has_every_roi || has_channel_quads<S>(map)) return {};
  if (element_count(pooled) >= kOutputsToSkipCensus * element_count(map)) return {};
  uint32_t* const rois_in = context.allocate<uint32_t>(map.size[0]);
  launch(context, census_kernel<Wide<S>>, 1, kCensusThreads, operands, rois_in);
  return {rois_in, uint32_t(ceil_div(plane_size(map), pixels_for_each_output * plane_size(pooled)))};
}

// A workspace of `view`'s shape, with its strides or else channels-last.
template <class S>
View workspace_like(View view, bool channels_last, Context& context) {
  view.data = context.allocate<S>(element_count(view));
  if (channels_last) {
    view.stride[1] = 1, view.stride[3] = view.size[1];
    view.stride[2] = view.size[3] * view.stride[3], view.stride[0] = view.size[2] * view.stride[2];
  }
  return view;
}

// Calls visit(channel, pixel, offset) over a tile, with lanes along whichever axis is adjacent in `view`.
template <class Visit>
PYDET_DEVICE void for_each_in_tile(const View& view, int64_t image, int64_t first_channel,
                                   int64_t first_pixel, Visit visit) {
  constexpr int kStep = kRelayoutThreads / kRelayoutTile;
  const int along = int(threadIdx.x) % kRelayoutTile, across = int(threadIdx.x) / kRelayoutTile;
  const int channels = int(minimum<int64_t>(view.size[1] - first_channel, kRelayoutTile));
  const int pixels = int(minimum<int64_t>(plane_size(view) - first_pixel, kRelayoutTile));
  const int64_t origin = view.offset(image, first_channel, 0, first_pixel);
  if (view.stride[1] == 1) {
    PYDET_UNROLL
    for (int i = 0; i < kRelayoutTile; i += kStep) {
      if (along < channels && across + i < pixels)
        visit(along, across + i, origin + along + (across + i) * view.stride[3]);
    }
  } else {
    PYDET_UNROLL
    for (int i = 0; i < kRelayoutTile; i += kStep) {
      if (along < pixels && across + i < channels)
        visit(across + i, along, origin + view.offset(0, across + i, 0, along));
    }
  }
}

// Copies the busy images of `from`, and those that are not from `idle`, if that is given.
template <class From, class To>
__global__ void __launch_bounds__(kRelayoutThreads)
    relayout_kernel(View from, View idle, Busy busy, View to) {
  __shared__ Wide<From> tile[kRelayoutTile][kRelayoutTile + 1];
  unsigned image = blockIdx.x;
  const int64_t channel =
      int64_t(take(image, unsigned(ceil_div(from.size[1], kRelayoutTile)))) * kRelayoutTile;
  const int64_t pixel =
      int64_t(take(image, unsigned(ceil_div(plane_size(from), kRelayoutTile)))) * kRelayoutTile;
  const auto load = [&](const View& source) {
    for_each_in_tile(source, image, channel, pixel,
                     [&](int c, int p, int64_t at) { tile[c][p] = Wide<From>(source.as<From>()[at]); });
  };
  if (busy.has(image)) {
    load(from);
  } else {
    if (!idle.data) return;
    load(idle);
  }
  __syncthreads();
  for_each_in_tile(to, image, channel, pixel,
                   [&](int c, int p, int64_t at) { to.as<To>()[at] = To(tile[c][p]); });
}

// All three views have flat planes.
template <class From, class To>
void relayout(const View& from, const View& idle, Busy busy, const View& to, Context& context) {
  const int64_t blocks =
      from.size[0] * ceil_div(from.size[1], kRelayoutTile) * ceil_div(plane_size(from), kRelayoutTile);
  launch(context, relayout_kernel<From, To>, blocks, kRelayoutThreads, from, idle, busy, to);
}

// Clears each image in one of two dense buffers, whose images are `quads` long.
template <class T>
__global__ void __launch_bounds__(kRelayoutThreads)
    clear_kernel(Quad<T>* for_busy, Quad<T>* for_idle, Busy busy, int64_t quads) {
  unsigned image = blockIdx.x;
  const int64_t quad =
      int64_t(take(image, unsigned(ceil_div(quads, kRelayoutThreads)))) * kRelayoutThreads + threadIdx.x;
  if (quad < quads) (busy.has(image) ? for_busy : for_idle)[image * quads + quad] = {};
}

// Has add(sums) accumulate into zeros of the wide type, and leaves the total in `gradient`.
template <class S, class Add>
void accumulate_into(const View& gradient, Context& context, Add add) {
  using T = Wide<S>;
  constexpr bool kInPlace = std::is_same_v<S, T>;
  const View sums = kInPlace ? gradient : workspace_like<T>(gradient, false, context);
  fill_bytes(context, sums.as<T>(), element_count(sums), 0);
  add(sums);
  if (!kInPlace) relayout<T, S>(sums, {}, {}, gradient, context);
}

// The same with add(sums, idle_sums), of which the first has channel quads and serves the busy images.
template <class S, class Add>
void accumulate_by_channels(const View& gradient, Busy busy, Context& context, Add add) {
  using T = Wide<S>;
  constexpr bool kIsWide = std::is_same_v<S, T>;
  const bool in_place = kIsWide && has_channel_quads<S>(gradient);
  const View sums = in_place ? gradient : workspace_like<T>(gradient, true, context);
  View idle_sums = gradient;
  if (!kIsWide) idle_sums.data = sums.data;  // An image takes the same bytes in either layout.
  if (kIsWide && busy.rois_in) {
    const int64_t images = gradient.size[0], quads = element_count(gradient) / images / 4;
    launch(context, clear_kernel<T>, images * ceil_div(quads, kRelayoutThreads), kRelayoutThreads,
           sums.as<Quad<T>>(), idle_sums.as<Quad<T>>(), busy, quads);
  } else {
    fill_bytes(context, sums.as<T>(), element_count(sums), 0);
  }
  add(sums, idle_sums);
  if (!in_place) relayout<T, S>(sums, kIsWide ? View{} : idle_sums, busy, gradient, context);
}

}  // namespace
}  // namespace pydet::cuda
