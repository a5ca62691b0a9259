// The deterministic backward pass of both RoI operators. It needs no atomics: a warp owns 32 pixels of a row
// in 32 channels, a channel to a lane, and adds the RoIs that reach them in order. A Spreader has:
//   add(problem, roi, stretch, sums)  called by the whole warp; sums[i] is my channel of pixel i
#pragma once

#include "common/roi.h"
#include "cuda/roi_layout.cuh"

namespace pydet::cuda {
namespace {

constexpr int kOrderedWarps = 4;
constexpr int kOrderedThreads = kOrderedWarps * kWarp;
constexpr int kWindowThreads = 128;

struct Window {
  int64_t image;
  Span y, x;
};

// Pixels [x.begin, x.end) of row y, in one channel.
struct Stretch {
  int64_t channel;
  int32_t y;
  Span x;
};

PYDET_DEVICE bool meet(Span a, Span b) { return a.begin < b.end && b.begin < a.end; }
PYDET_DEVICE bool contains(Span span, int32_t pixel) { return span.begin <= pixel && pixel < span.end; }

template <class Spreader>
__global__ void __launch_bounds__(kWindowThreads)
    window_kernel(typename Spreader::Problem problem, Window* windows) {
  const int64_t roi = int64_t(blockIdx.x) * kWindowThreads + threadIdx.x;
  if (roi >= problem.pooled.size[0]) return;
  const auto geometry = roi_geometry<typename Spreader::Axis>(problem, roi);
  windows[roi] = {geometry.image, geometry.y.window(problem.pooled.size[2]),
                  geometry.x.window(problem.pooled.size[3])};
}

template <class S, class Spreader>
__global__ void __launch_bounds__(kOrderedThreads, 8)
    ordered_backward_kernel(typename Spreader::Problem problem, const Window* windows) {
  __shared__ Wide<S> all_sums[kOrderedWarps][kWarp][kWarp + 1];
  auto& sums = all_sums[warp_index()];  // [channel][pixel]
  const View& map = problem.map;
  const int lane = lane_index();
  unsigned image = blockIdx.x;
  const int64_t first_channel = int64_t(take(image, unsigned(ceil_div(map.size[1], kWarp)))) * kWarp;
  const int64_t left = int64_t(take(image, unsigned(ceil_div(map.size[3], kWarp)))) * kWarp;
  const int64_t y =
      int64_t(take(image, unsigned(ceil_div(map.size[2], kOrderedWarps)))) * kOrderedWarps + warp_index();
  if (y >= map.size[2]) return;
  const int channels = int(minimum<int64_t>(map.size[1] - first_channel, kWarp));
  const int pixels = int(minimum<int64_t>(map.size[3] - left, kWarp));
  const Stretch stretch{
      first_channel + minimum(lane, channels - 1), int32_t(y), {int32_t(left), int32_t(left + pixels)}};

  for (int i = 0; i < kWarp; ++i) sums[lane][i] = 0;
  for (int64_t first = 0; first < problem.pooled.size[0]; first += kWarp) {
    bool reaches = false;
    if (first + lane < problem.pooled.size[0]) {
      const Window window = windows[first + lane];
      reaches = window.image == image && contains(window.y, stretch.y) && meet(window.x, stretch.x);
    }
    for (unsigned hits = __ballot_sync(kAllLanes, reaches); hits;) {
      Spreader::template add<S>(problem, first + pop_lane(hits), stretch, sums[lane]);
    }
  }
  __syncwarp();

  for (int i = 0; i < kWarp; ++i) {
    const int channel = map.stride[1] == 1 ? lane : i, pixel = map.stride[1] == 1 ? i : lane;
    if (channel < channels && pixel < pixels) {
      map.as<S>()[map.offset(image, first_channel + channel, y, left + pixel)] = S(sums[channel][pixel]);
    }
  }
}

template <class S, class Spreader>
void spread_in_order(const typename Spreader::Problem& problem, Context& context) {
  const View& map = problem.map;
  const int64_t rois = problem.pooled.size[0];
  Window* const windows = context.allocate<Window>(rois);
  launch(context, window_kernel<Spreader>, ceil_div(rois, kWindowThreads), kWindowThreads, problem, windows);
  const int64_t blocks = map.size[0] * ceil_div(map.size[1], kWarp) * ceil_div(map.size[2], kOrderedWarps) *
                         ceil_div(map.size[3], kWarp);
  launch(context, ordered_backward_kernel<S, Spreader>, blocks, kOrderedThreads, problem, windows);
}

}  // namespace
}  // namespace pydet::cuda
