// RoIPool's backward pass. Each channel's maximum lies at a pixel of its own, so this is a plain scatter.
#pragma once

#include "cpu/simd/roi_slabs.h"

namespace pydet::cpu {
namespace {

// Adds one RoI's gradients in kCount channels to `sums`, which is pixels by channels. Neighbouring bins often
// have the same maximum, so the channels take turns, and no addition waits for the one before it.
template <class S, int kCount>
void scatter_roi(const RoiPoolBackward& problem, int64_t roi, int64_t next_roi, int64_t channel,
                 Matrix<Wide<S>> sums) {
  const View &pooled = problem.pooled, &argmax = problem.argmax;
  const uint32_t pixels = uint32_t(plane_size(problem.map));
  const bool flat = has_flat_planes(pooled) && has_flat_planes(argmax);
  const int64_t rows = flat ? 1 : pooled.size[2], length = plane_size(pooled) / rows;
  for (int64_t y = 0; y < rows; ++y) {
    const Matrix<S> grads = row_of<S>(pooled, roi, channel, y);
    const Matrix<int32_t> places = row_of<int32_t>(argmax, roi, channel, y);
    const S* const next_grads = row_of<S>(pooled, next_roi, channel, y).data;
    const int32_t* const next_places = row_of<int32_t>(argmax, next_roi, channel, y).data;
    const int64_t grad_step = grads.row_stride == 1 && flat ? kCount : grads.row_stride;
    const int64_t place_step = places.row_stride == 1 && flat ? kCount : places.row_stride;
    for (int64_t bin = 0; bin < length; ++bin) {
      prefetch(next_grads, bin * grad_step), prefetch(next_places, bin * place_step);
      const S* grad = grads.at(bin, 0);
      const int32_t* place = places.at(bin, 0);
      Wide<S>* plane = sums.data;
      PYDET_UNROLL
      for (int c = 0; c < kCount; ++c) {
        if (uint32_t(*place) < pixels) plane[*place * sums.row_stride] += Wide<S>(*grad);
        if (c + 1 < kCount)
          grad += grads.column_stride, place += places.column_stride, plane += sums.column_stride;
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
      const auto scatter = [&](auto count, int64_t first) {
        const Matrix<T> part{sums.at(0, first), sums.row_stride, sums.column_stride};
        for (int64_t i = rois.first_of(image), last = rois.first_of(image + 1) - 1; i <= last; ++i)
          scatter_roi<S, count.value>(problem, rois.row(i), rois.row(minimum(i + 1, last)), channel + first,
                                      part);
      };
      int64_t done = 0;
      for (; done + 4 <= channels; done += 4) scatter(std::integral_constant<int, 4>{}, done);
      for (; done < channels; ++done) scatter(std::integral_constant<int, 1>{}, done);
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
