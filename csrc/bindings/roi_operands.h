// The checks that the RoI operators share.
#pragma once

#include "bindings/backend.h"
#include "common/roi.h"

namespace pydet {

constexpr int64_t kLargestSamplingRatio = 1024;

// Once a call: the levels of a pyramid share their rows.
inline void check_rows(const RoiOperands& operands) {
  if (!Backend::kChecksValues) return;
  const View& rois = operands.rois;
  with_precision(operands.map.is_double(), [&](auto real) {
    for (int64_t row = 0; row < rois.size[0]; ++row) {
      if (read_roi<decltype(real)>(operands, row).image >= 0) continue;
      const auto field = [&](int column) { return rois.read<double>(rois.offset(row, column)); };
      refuse("boxes row ", row, " must have an image index in a batch of ", operands.map.size[0],
             " and finite coordinates, got [", field(0), ", ", field(1), ", ", field(2), ", ", field(3), ", ",
             field(4), "]");
    }
  });
}

// Checks what both directions share, but for the rows' values. The view that is still to be written has only
// its sizes.
inline RoiOperands checked_operands(const View& map, const View& pooled, const Argument& rois,
                                    double spatial_scale) {
  const auto fits_int32 = [](const View& view) {
    return double(view.size[2]) * double(view.size[3]) <= kLargestInt32;
  };
  if (pooled.size[2] < 1 || pooled.size[3] < 1 || !fits_int32(pooled)) {
    refuse("output_size must be positive, with fewer than 2^31 bins, got (", pooled.size[2], ", ",
           pooled.size[3], ")");
  }
  if (map.size[0] < 0 || map.size[2] < 0 || map.size[3] < 0 || !fits_int32(map)) {
    refuse("input must have fewer than 2^31 pixels an image, got ", map.size[2], " x ", map.size[3]);
  }
  if (!(spatial_scale > 0 && spatial_scale <= std::numeric_limits<float>::max())) {
    refuse("spatial_scale must be positive and finite, got ", spatial_scale);
  }
  return {map, pooled, rois.floats(), spatial_scale};
}

inline RoiOperands forward_operands(const Argument& input, const Argument& rois, double spatial_scale,
                                    int64_t pooled_height, int64_t pooled_width) {
  input.require(input.dim() == 4, "[N, C, H, W]");
  rois.require(rois.has_shape({kAny, 5}), "[K, 5]");
  rois.require_device_of(input);
  const View map = input.floats();
  return checked_operands(map,
                          {nullptr, map.dtype, {rois.size(0), input.size(1), pooled_height, pooled_width}},
                          rois, spatial_scale);
}

inline RoiOperands backward_operands(const Argument& grad, const Argument& rois, double spatial_scale,
                                     int64_t batch, int64_t height, int64_t width) {
  rois.require(rois.has_shape({kAny, 5}), "[K, 5]");
  grad.require(grad.has_shape({rois.size(0), kAny, kAny, kAny}), "[K, C, H, W] to go with boxes of shape ",
               rois);
  rois.require_device_of(grad);
  const View pooled = grad.floats();
  return checked_operands({nullptr, pooled.dtype, {batch, grad.size(1), height, width}}, pooled, rois,
                          spatial_scale);
}

inline RoiAlignOperands with_sampling(const RoiOperands& operands, int64_t sampling_ratio, bool aligned) {
  if (sampling_ratio > kLargestSamplingRatio) {
    refuse("sampling_ratio must be at most ", kLargestSamplingRatio, ", got ", sampling_ratio);
  }
  return {operands, int32_t(std::max<int64_t>(sampling_ratio, 0)), aligned};
}

// Gives memory and strides to a view that has only its type and sizes.
inline Tensor materialize(const Backend& backend, View& view, bool channels_last) {
  const Result result = backend.result(view.dtype, Sizes(view.size, 4), channels_last);
  view = result.view;
  return result.tensor;
}

}  // namespace pydet
