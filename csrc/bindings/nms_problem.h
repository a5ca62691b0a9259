// The checks that NMS, soft NMS and merging share.
#pragma once

#include "bindings/backend.h"
#include "bindings/box_format.h"
#include "common/suppression.h"

namespace pydet {

// Checks all but the shapes. A single image gets a batch axis.
inline Nms checked_nms(const Argument& boxes, const Argument& scores, const std::optional<Argument>& labels,
                       double iou_threshold, bool batched) {
  scores.require_device_of(boxes);
  if (labels) labels->require_device_of(boxes);
  if (!(iou_threshold >= 0 && iou_threshold <= 1))
    refuse("iou_threshold must be from 0 to 1, got ", iou_threshold);
  Nms problem{};
  problem.boxes = boxes.floats(!batched);
  problem.scores = scores.floats(!batched);
  if (labels) problem.labels = labels->exactly(DType::Int64, !batched);
  problem.iou_threshold = iou_threshold;
  if (problem.candidates() > kLargestInt32) {
    refuse("scores must have fewer than 2^31 values an image, got shape ", scores);
  }
  return problem;
}

inline Nms checked_single_image(const Argument& boxes, const Argument& scores,
                                const std::optional<Argument>& labels, double iou_threshold,
                                BoxFormat format) {
  boxes.require(boxes.has_shape({kAny, numbers_in(format)}) || boxes.has_shape({0}), "[N, ",
                numbers_in(format), "]");
  const int64_t size = boxes.size(0);
  scores.require(scores.has_shape({size}), "[", size, "], one for each box");
  if (labels) labels->require(labels->has_shape({size}), "[", size, "], one for each box");
  Nms problem = checked_nms(boxes, scores, labels, iou_threshold, false);
  problem.format = format;
  return problem;
}

inline void set_overlap(Nms& problem, int64_t overlap, double exponent) {
  if (overlap < 0 || overlap > int(OverlapKind::Smaller))
    refuse("overlap must be from 0 to 2, got ", overlap);
  problem.overlap = OverlapKind(overlap), problem.exponent = exponent;
  if (problem.overlap == OverlapKind::Distance && problem.format == BoxFormat::Cxcywhr) {
    refuse("overlap must be 'iou' or 'smaller' for rotated boxes, got 'diou'");
  }
  if (!(exponent > 0 && exponent < kInfinity<double>))
    refuse("exponent must be positive and finite, got ", exponent);
  if (exponent != 1 && problem.overlap != OverlapKind::Distance)
    refuse("exponent must be 1 unless overlap is 'diou', got ", exponent);
}

// The indices of all the survivors of a single image.
inline Tensor survivors(Backend& backend, Nms problem) {
  const int64_t size = problem.candidates();
  if (size == 0) return backend.result(DType::Int64, {size}).tensor;
  return backend.list(size, [&](int64_t* index, int64_t* count) {
    problem.max_det = size, problem.index = index, problem.count = count;
    backend.solve(problem);
  });
}

}  // namespace pydet
