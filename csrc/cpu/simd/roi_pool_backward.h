// RoIPool's backward pass. Each channel's maximum lies at a pixel of its own, so this is a plain scatter.
#pragma once

#include "cpu/simd/roi_slabs.h"

namespace pydet::cpu {
namespace {

// Adds one RoI's gradients in `channels` channels to `sums`, which is pixels by channels.
template <class S>
void scatter_roi(const RoiPoolBackward& problem, int64_t roi, int64_t channel, int64_t channels,
                 Matrix<Wide<S>> sums) {
  const View &pooled = problem.pooled, &argmax = problem.argmax;
  const uint32_t pixels = uint32_t(plane_size(problem.map));
  const bool flat = has_flat_planes(pooled) && has_flat_planes(argmax);
  const int64_t rows = flat ? 1 : pooled.size[2], length = plane_size(pooled) / rows;
  for (int64_t y = 0; y < rows; ++y) {
    const Matrix<S> grads = row_of<S>(pooled, roi, channel, y);
    const Matrix<int32_t> places = row_of<int32_t>(argmax, roi, channel, y);
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t bin = 0; bin < length; ++bin) {
        const uint32_t pixel = *places.at(bin, c);
        if (pixel < pixels) *sums.at(pixel, c) += Wide<S>(*grads.at(bin, c));
      }
    }
  }
}

template <class S>
void scatter_maxima(const RoiPoolBackward& problem, const Threads& threads) {
  using T = Wide<S>;
  constexpr bool kInPlace = std::is_same_v<S, T>;
  constexpr int64_t kChannels = 16;  // of one task
  const View& map = problem.map;
  const RoisByImage<T> rois(problem);
  const int64_t pixels = plane_size(map), groups = ceil_div(map.size[1], kChannels),
                tasks = map.size[0] * groups;
  const bool cleared = kInPlace && is_channels_last(map);
  if (cleared) clear<S>(map, threads);

  threads.parallel_for(tasks, backward_grain(problem, tasks), [&](int64_t begin, int64_t end) {
    Buffer<T> scratch;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / groups, channel = task % groups * kChannels;
      const int64_t channels = minimum(map.size[1] - channel, kChannels);
      const Matrix<T> sums = kInPlace ? row_of<T>(map, image, channel)
                                      : Matrix<T>{scratch.reserve(channels * pixels), 1, pixels};
      if (!cleared) std::fill_n(sums.data, channels * pixels, T(0));
      for (int64_t i = rois.first_of(image); i < rois.first_of(image + 1); ++i) {
        scatter_roi<S>(problem, rois.row(i), channel, channels, sums);
      }
      if (!kInPlace) copy_matrix<T>(sums, row_of<S>(map, image, channel), pixels, channels);
    }
  });
}

void run(const RoiPoolBackward& problem, const Threads& threads) {
  if (element_count(problem.map) == 0) return;
  with_storage_type(problem.map.dtype,
                    [&](auto stored) { scatter_maxima<decltype(stored)>(problem, threads); });
}

}  // namespace
}  // namespace pydet::cpu
