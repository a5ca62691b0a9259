// The RoI kernels are quickest with a warp's lanes on adjacent channels. This gets the data into that layout.
#pragma once

#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kRelayoutThreads = 256;
constexpr int kRelayoutTile = 64;

// Whether every pixel's channels can be moved as aligned quads.
template <class S>
bool has_channel_quads(const View& view) {
  return view.stride[1] == 1 && reinterpret_cast<uintptr_t>(view.data) % alignof(Quad<S>) == 0 &&
         (view.size[1] | view.stride[0] | view.stride[2] | view.stride[3]) % 4 == 0;
}

// Whether there are channels enough for the lanes, and either the map has them adjacent already or there are
// RoIs enough to pay for transposing it.
template <class S>
bool suits_channel_lanes(const RoiOperands& operands) {
  const View& map = operands.map;
  if (map.size[1] < kWarp || map.size[1] % 4 != 0 || !has_flat_planes(operands.pooled)) return false;
  return has_channel_quads<S>(map) ||
         (has_flat_planes(map) && 4 * element_count(operands.pooled) >= element_count(map));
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

template <class From, class To>
__global__ void __launch_bounds__(kRelayoutThreads) relayout_kernel(View from, View to) {
  __shared__ Wide<From> tile[kRelayoutTile][kRelayoutTile + 1];
  unsigned image = blockIdx.x;
  const int64_t channel =
      int64_t(take(image, unsigned(ceil_div(from.size[1], kRelayoutTile)))) * kRelayoutTile;
  const int64_t pixel =
      int64_t(take(image, unsigned(ceil_div(plane_size(from), kRelayoutTile)))) * kRelayoutTile;
  for_each_in_tile(from, image, channel, pixel,
                   [&](int c, int p, int64_t at) { tile[c][p] = Wide<From>(from.as<From>()[at]); });
  __syncthreads();
  for_each_in_tile(to, image, channel, pixel,
                   [&](int c, int p, int64_t at) { to.as<To>()[at] = To(tile[c][p]); });
}

// Copies between two views with flat planes.
template <class From, class To>
void relayout(const View& from, const View& to, Context& context) {
  const int64_t blocks =
      from.size[0] * ceil_div(from.size[1], kRelayoutTile) * ceil_div(plane_size(from), kRelayoutTile);
  launch(context, relayout_kernel<From, To>, blocks, kRelayoutThreads, from, to);
}

// Has add(sums) accumulate into zeros of the wide type, and leaves the total in `gradient`.
template <class S, class Add>
void accumulate_into(const View& gradient, bool channels_last, Context& context, Add add) {
  using T = Wide<S>;
  const bool in_place = std::is_same_v<S, T> && (!channels_last || has_channel_quads<S>(gradient));
  const View sums = in_place ? gradient : workspace_like<T>(gradient, channels_last, context);
  fill_bytes(context, sums.as<T>(), element_count(sums), 0);
  add(sums);
  if (!in_place) relayout<T, S>(sums, gradient, context);
}

}  // namespace
}  // namespace pydet::cuda
