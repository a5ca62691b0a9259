// RoIPool's backward pass. Each channel's maximum lies at a pixel of its own, so this is a plain scatter.
#pragma once

#include "cpu/simd/roi_slabs.h"

namespace pydet::cpu {
namespace {

// Gives some channels of a RoI's bins as consecutive planes of T: in place if it can.
template <class T, class S>
class PlaneReader {
 public:
  explicit PlaneReader(const View& pooled)
      : pooled_(pooled),
        is_planar_(has_flat_planes(pooled) && pooled.stride[3] == 1 &&
                   pooled.stride[1] == plane_size(pooled)) {}

  PYDET_INLINE const T* read(int64_t roi, int64_t next_roi, int64_t channel, int64_t count) {
    const int64_t bins = plane_size(pooled_);
    // These stretches are too short and far-flung for the processor to foresee.
    for (int64_t i = 0; is_planar_ && i < count * bins; i += 64 / sizeof(S))
      __builtin_prefetch(pooled_.as<S>() + pooled_.offset(next_roi, channel) + i);
    if constexpr (std::is_same_v<T, S>) {
      if (is_planar_) return pooled_.as<T>() + pooled_.offset(roi, channel);
    }
    read_bins<S>(pooled_, roi, channel, count, Matrix<T>{planes_.reserve(count * bins), 1, bins});
    return planes_.data();
  }

 private:
  const View& pooled_;
  const bool is_planar_;
  Buffer<T> planes_;
};

// Adds kCount planes of gradients to `sums`, which is pixels by channels. Neighbouring bins often have the
// same maximum, so the channels take turns, and no addition waits for the one before it.
template <int kCount, class T>
__attribute__((noinline)) void scatter(const T* grads, const int32_t* places, int64_t bins, uint32_t pixels,
                                       Matrix<T> sums) {
  const auto add_all = [=](int64_t pixel_stride) __attribute__((always_inline)) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      PYDET_UNROLL
      for (int c = 0; c < kCount; ++c) {
        const uint32_t pixel = places[c * bins + bin];
        if (pixel < pixels)
          (sums.data + c * sums.column_stride)[pixel * pixel_stride] += grads[c * bins + bin];
      }
    }
  };
  sums.row_stride == 1 ? add_all(1) : add_all(sums.row_stride);
}

template <class S>
void scatter_maxima(const RoiPoolBackward& problem, const Threads& threads) {
  using T = Wide<S>;
  constexpr int64_t kChannels = 16, kTogether = 4;  // of one task, and of one pass over its RoIs
  constexpr int64_t kStretch = 32;
  const View& map = problem.map;
  const RoisByImage<T> rois(problem);
  const int64_t pixels = plane_size(map), bins = plane_size(problem.pooled);
  const int64_t groups = ceil_div(map.size[1], kChannels), tasks = map.size[0] * groups;
  // A few planes stay in the cache, and a channels-last map does not. With many RoIs that is worth a copy.
  const bool is_sparse = 2 * rois.size() * bins < map.size[0] * pixels;
  const bool in_place = std::is_same_v<S, T> && (!is_channels_last(map) || is_sparse);
  const bool cleared = in_place && is_channels_last(map);
  if (cleared) clear<S>(map, threads);

  threads.parallel_for(tasks, backward_grain(problem, tasks), [&](int64_t begin, int64_t end) {
    Buffer<T> scratch;
    PlaneReader<T, S> grads(problem.pooled);
    PlaneReader<int32_t, int32_t> places(problem.argmax);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / groups, first = task % groups * kChannels;
      const int64_t channels = minimum(map.size[1] - first, kChannels), last = rois.first_of(image + 1) - 1;
      const Matrix<T> sums =
          in_place ? row_of<T>(map, image, first) : Matrix<T>{scratch.reserve(channels * pixels), 1, pixels};
      for (int64_t done = 0, count; done < channels; done += count) {
        count = minimum(channels - done, kTogether);
        const Matrix<T> part{sums.at(0, done), sums.row_stride, sums.column_stride};
        if (!cleared) std::fill_n(part.data, count * pixels, T(0));
        const auto add = std::array{scatter<1, T>, scatter<2, T>, scatter<3, T>, scatter<4, T>}[count - 1];
        for (int64_t i = rois.first_of(image); i <= last; ++i) {
          const int64_t roi = rois.row(i), later = rois.row(minimum(i + 2, last));
          add(grads.read(roi, later, first + done, count), places.read(roi, later, first + done, count), bins,
              uint32_t(pixels), part);
        }
      }
      // In short stretches, so that a channels-last map's cache lines are fetched once.
      const Matrix<S> to = row_of<S>(map, image, first);
      for (int64_t pixel = 0; !in_place && pixel < pixels; pixel += kStretch) {
        copy_matrix<T>(sums.from_row(pixel), to.from_row(pixel), minimum(pixels - pixel, kStretch), channels);
      }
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
