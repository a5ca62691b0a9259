// The geometry of a call's RoIs, worked out once and used for every block of channels.
#pragma once

#include "cpu/portable.h"

namespace pydet::cpu {
namespace {

// What the bins of one RoI read along one axis: `length` entries a bin, `stride` apart.
template <class Entry>
struct AxisPlan {
  const Entry* entries;
  int64_t bins;
  int32_t stride, length;

  PYDET_INLINE const Entry* operator[](int64_t bin) const { return entries + bin * stride; }
};

template <class Entry>
struct RoiPlan {
  AxisPlan<Entry> y, x;
};

// Every bin gets as many taps as the longest has, by repeating its last pixel with weight 0. Loops over
// them then have one length, which the branch predictor can learn.
template <class T>
AxisPlan<Tap<T>> plan_axis(const AlignAxis<T>& axis, int64_t bins, Tap<T>* entries) {
  const int32_t stride = axis.most_taps();
  int32_t longest = 0;
  for (int64_t bin = 0; bin < bins; ++bin) {
    Tap<T>* const taps = entries + bin * stride;
    int32_t count = 0;
    axis.for_each_tap(int32_t(bin), [&](Tap<T> tap) { taps[count++] = tap; });
    std::fill(taps + count, taps + stride, Tap<T>{count > 0 ? taps[count - 1].pixel : 0, 0});
    longest = maximum(longest, count);
  }
  return {entries, bins, stride, longest};
}

template <class T>
AxisPlan<Span> plan_axis(const PoolAxis<T>& axis, int64_t bins, Span* entries) {
  for (int64_t bin = 0; bin < bins; ++bin) entries[bin] = axis.span(int32_t(bin));
  return {entries, bins, 1, 1};
}

template <class T>
int64_t entries_per_bin(const AlignAxis<T>& axis) {
  return axis.most_taps();
}

template <class T>
int64_t entries_per_bin(const PoolAxis<T>&) {
  return 1;
}

// Where a RoI lies down the map.
template <class Axis>
double middle_of(const Axis& axis, int64_t bins) {
  return double(axis.start) + 0.5 * double(bins) * axis.bin_size;
}

// RoIs are numbered by `position`, which lists them image by image and from the top down, so that each finds
// much of what it reads still in the cache.
template <class Axis, class Entry>
class RoiPlans {
 public:
  template <class Operands>
  RoiPlans(const Operands& operands, const Threads& threads)
      : bins_y_(operands.pooled.size[2]),
        bins_x_(operands.pooled.size[3]),
        by_image_(operands),
        rois_(size()) {
    const int64_t count = size();
    Buffer<Ranked<uint32_t>> heights(2 * count);
    Buffer<RoiGeometry<Axis>> geometry(count);
    for (int64_t i = 0; i < count; ++i) geometry[i] = roi_geometry<Axis>(operands, by_image_.roi(i));
    int64_t total = 0;
    for (int64_t first = 0, end; first < count; first = end) {
      end = first_of(geometry[first].image + 1);
      for (int64_t i = first; i < end; ++i) {
        const double row = clamp(middle_of(geometry[i].y, bins_y_), 0.0, double(operands.map.size[2]));
        heights[i] = {uint32_t(i - first), uint32_t(row)};
      }
      const Ranked<uint32_t>* const sorted = radix_sort(&heights[first], &heights[count], end - first);
      for (int64_t i = first; i < end; ++i) {
        const int64_t from = first + sorted[i - first].index;
        rois_[i] = {by_image_.row(from), geometry[from].image, geometry[from].y, geometry[from].x, total, {}};
        total += entries_of(rois_[i].y, rois_[i].x);
      }
    }

    // Plans too large to keep are for RoIs so large that planning them again costs next to nothing.
    kept_ = total <= 32 * count * (bins_y_ + bins_x_);
    if (!kept_) return;
    entries_.reserve(total);
    threads.parallel_for(count, 128, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        rois_[i].plan = make_plan(rois_[i], entries_.data() + rois_[i].first_entry);
    });
  }

  int64_t size() const { return by_image_.size(); }
  int64_t first_of(int64_t image) const { return by_image_.first_of(image); }
  int64_t image(int64_t position) const { return rois_[position].image; }
  int64_t row(int64_t position) const { return rois_[position].row; }

  RoiPlan<Entry> plan(int64_t position, Buffer<Entry>& scratch) const {
    const Item& roi = rois_[position];
    return kept_ ? roi.plan : make_plan(roi, scratch.reserve(entries_of(roi.y, roi.x)));
  }

 private:
  struct Item {
    int64_t row, image;
    Axis y, x;
    int64_t first_entry;
    RoiPlan<Entry> plan;
  };

  int64_t entries_of(const Axis& y, const Axis& x) const {
    return bins_y_ * entries_per_bin(y) + bins_x_ * entries_per_bin(x);
  }

  RoiPlan<Entry> make_plan(const Item& roi, Entry* entries) const {
    return {plan_axis(roi.y, bins_y_, entries),
            plan_axis(roi.x, bins_x_, entries + bins_y_ * entries_per_bin(roi.y))};
  }

  const int64_t bins_y_, bins_x_;
  const RoisByImage<decltype(Axis::bin_size)> by_image_;
  Buffer<Item> rois_;
  Buffer<Entry> entries_;
  bool kept_;
};

}  // namespace
}  // namespace pydet::cpu
