// Which pixels each bin of a RoI reads. Both operators are separable, so this is worked out by axis.
#pragma once

#include "common/view.h"

namespace pydet {

// Going forward `map` is read and `pooled` written; going backward, with gradients, the reverse.
// Both have the same type, and the one that is written is contiguous or channels-last.
struct RoiOperands {
  View map;     // [N, C, H, W], with H * W < 2^31
  View pooled;  // [K, C, PH, PW]
  View rois;    // [K, 5]; the CPU kernels take only good rows
  double spatial_scale;
  // A level of a pyramid takes the RoIs with an area in [least_area, most_area) and leaves the other rows
  // alone.
  double least_area = 0, most_area = kInfinity<double>;
};

struct RoiAlignOperands : RoiOperands {
  int32_t sampling_ratio;  // adaptive unless positive
  bool aligned;
};

struct RoiPoolOperands : RoiOperands {
  View argmax;  // [K, C, PH, PW], int32; going forward it is optional and laid out as `pooled`
};

struct RoiAlignForward : RoiAlignOperands {};
struct RoiPoolForward : RoiPoolOperands {};

struct RoiAlignBackward : RoiAlignOperands {
  bool deterministic;
};

struct RoiPoolBackward : RoiPoolOperands {
  bool deterministic;
};

// In place of an image's index.
constexpr int64_t kBadRoi = -1, kOtherLevel = -2;

// A row of `rois` in the feature map's pixels.
template <class T>
struct Roi {
  int64_t image;  // if negative, the corners are 0
  T x1, y1, x2, y2;
};

template <class T>
PYDET_INLINE Roi<T> read_roi(const RoiOperands& operands, int64_t row) {
  const View& rois = operands.rois;
  const auto field = [&](int column) { return rois.read<T>(rois.offset(row, column)); };
  const T image = field(0), x1 = field(1), y1 = field(2), x2 = field(3), y2 = field(4);
  const bool in_batch = image >= 0 && image < T(0x1p62) && int64_t(image) < operands.map.size[0];
  const bool finite = std::isfinite(x1) && std::isfinite(y1) && std::isfinite(x2) && std::isfinite(y2);
  if (!in_batch || !finite) return {kBadRoi, 0, 0, 0, 0};
  const auto side = [](T low, T high) { return clamp(high - low, T(0), kLargestCoordinate<T>); };
  const T area = side(x1, x2) * side(y1, y2);
  if (area < operands.least_area || area >= operands.most_area) return {kOtherLevel, 0, 0, 0, 0};
  const auto scaled = [&](T coordinate) {
    return clamp(coordinate * T(operands.spatial_scale), -kLargestCoordinate<T>, kLargestCoordinate<T>);
  };
  return {int64_t(image), scaled(x1), scaled(y1), scaled(x2), scaled(y2)};
}

// A pixel along one axis, and its share of a bin.
template <class T>
struct alignas(2 * sizeof(T)) Tap {
  int32_t pixel;
  T weight;
};

// Pixels [begin, end) along one axis.
struct alignas(8) Span {
  int32_t begin, end;
};

// RoIAlign averages a grid of bilinear samples. Along one axis that is a weighted sum of a few pixels.
template <class T>
struct AlignAxis {
  T start, bin_size;
  T samples;  // in a bin; a huge RoI has more than an integer holds
  int32_t extent;

  PYDET_INLINE static AlignAxis across(T low, T high, int64_t bins, int64_t extent,
                                       const RoiAlignOperands& options) {
    const T shift = options.aligned ? T(0.5) : T(0);
    const T start = low - shift, length = (high - shift) - start;
    const T bin_size = (options.aligned ? length : maximum(length, T(1))) / T(bins);
    const T samples = options.sampling_ratio > 0 ? T(options.sampling_ratio) : std::ceil(bin_size);
    return {start, bin_size, extent > 0 ? maximum(samples, T(0)) : T(0), int32_t(extent)};
  }

  PYDET_INLINE int32_t most_taps() const { return samples * 2 < T(extent) ? int32_t(samples) * 2 : extent; }

  // Covers every tap of the first `bins` bins.
  PYDET_INLINE Span window(int64_t bins) const {
    const T end = start + T(bins) * bin_size;
    const T slack = 1 + (std::abs(start) + std::abs(end)) * T(1e-6);
    const auto pixel = [&](T position) { return int32_t(clamp<int64_t>(int64_t(position), 0, extent)); };
    const T far = T(0x1p40);
    return {pixel(clamp(minimum(start, end) - slack, T(0), far)),
            pixel(clamp(maximum(start, end) + slack + 2, T(0), far))};
  }

  // Calls visit(Tap) once for each pixel of positive weight, in rising order.
  template <class Visit>
  PYDET_INLINE void for_each_tap(int32_t bin, Visit&& visit) const {
    const T origin = start + T(bin) * bin_size, share = T(1) / samples;
    T first = 0, count = samples;
    if (samples > 8 && 2 * bin_size >= samples) {
      // Visit only the samples that can land on the map, so that a huge RoI costs no more than the map.
      first = maximum(std::floor((T(-1) - origin) / (bin_size / samples)) - 1, T(0));
      count = clamp(samples - first, T(0), 2 * T(extent) + 8);
    }

    int32_t pixel = 0;
    T weight = 0, next_weight = 0;  // of `pixel` and of the one after it
    for (int64_t i = 0, end = int64_t(count); i < end; ++i) {
      const T sample = bin_size < 0 ? samples - 1 - T(i) : first + T(i);
      const T position = origin + (sample + T(0.5)) * bin_size / samples;
      if (position < -1) continue;
      if (position > T(extent)) break;
      const T inside = maximum(position, T(0));
      const int32_t below = int32_t(minimum<int64_t>(int64_t(inside), extent - 1));
      const T fraction = below == extent - 1 ? T(0) : inside - T(below);
      while (pixel < below) {
        if (weight > 0) visit(Tap<T>{pixel, weight * share});
        pixel = next_weight > 0 ? pixel + 1 : below;
        weight = next_weight, next_weight = 0;
      }
      weight += 1 - fraction, next_weight += fraction;
    }
    if (weight > 0) visit(Tap<T>{pixel, weight * share});
    if (next_weight > 0) visit(Tap<T>{pixel + 1, next_weight * share});
  }
};

// RoIPool rounds the RoI to whole pixels, both ends included, and rounds each bin outwards.
template <class T>
struct PoolAxis {
  int64_t start;
  T bin_size;
  int32_t extent;

  PYDET_INLINE static PoolAxis across(T low, T high, int64_t bins, int64_t extent, const RoiPoolOperands&) {
    const auto rounded = [](T position) {
      return int64_t(std::round(clamp(position, T(-0x1p60), T(0x1p60))));
    };
    const int64_t start = rounded(low), length = maximum<int64_t>(rounded(high) - start + 1, 1);
    return {start, T(length) / T(bins), int32_t(extent)};
  }

  PYDET_INLINE Span span(int32_t bin) const {
    const auto pixel = [&](T step) { return int32_t(clamp<int64_t>(start + int64_t(step), 0, extent)); };
    return {pixel(std::floor(T(bin) * bin_size)), pixel(std::ceil(T(bin + 1) * bin_size))};
  }

  PYDET_INLINE Span window(int64_t bins) const { return {span(0).begin, span(int32_t(bins - 1)).end}; }
};

template <class Axis>
struct RoiGeometry {
  int64_t image;  // or kBadRoi, or kOtherLevel
  Axis y, x;
};

template <class Axis, class Operands>
PYDET_INLINE RoiGeometry<Axis> roi_geometry(const Operands& operands,
                                            const Roi<decltype(Axis::bin_size)>& roi) {
  return {roi.image, Axis::across(roi.y1, roi.y2, operands.pooled.size[2], operands.map.size[2], operands),
          Axis::across(roi.x1, roi.x2, operands.pooled.size[3], operands.map.size[3], operands)};
}

template <class Axis, class Operands>
PYDET_INLINE RoiGeometry<Axis> roi_geometry(const Operands& operands, int64_t row) {
  return roi_geometry<Axis>(operands, read_roi<decltype(Axis::bin_size)>(operands, row));
}

}  // namespace pydet
