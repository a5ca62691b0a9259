// The part of an image's feature map that its RoIs touch. With few RoIs, only that part is copied.
#pragma once

#include "cpu/simd/roi_plans.h"

namespace pydet::cpu {
namespace {

template <class T>
PYDET_INLINE Span pixels_of(Tap<T> tap) {
  return {tap.pixel, tap.pixel + (tap.weight > 0)};
}

PYDET_INLINE Span pixels_of(Span span) { return span; }

class Footprint {
  static constexpr int64_t kSegment = 4;  // pixels of a row that are taken or left together

 public:
  struct Run {
    int64_t y, x, length;
  };

  Footprint(int64_t height, int64_t width)
      : height_(height), width_(width), segments_(ceil_div(width, kSegment)) {}

  const std::vector<Run>& runs() const { return runs_; }
  bool is_whole() const { return is_whole_; }

  // Covers RoIs [begin, end).
  template <class Axis, class Entry>
  void cover(const RoiPlans<Axis, Entry>& plans, int64_t begin, int64_t end, Buffer<Entry>& scratch) {
    runs_.clear();
    touched_.assign(height_ * segments_, 0);
    row_touched_.assign(height_, 0);
    // Once the RoIs would cover the map twice over, little of it is left to skip.
    int64_t budget = 2 * height_ * segments_;
    for (int64_t position = begin; position < end && budget >= 0; ++position) {
      const RoiPlan<Entry> plan = plans.plan(position, scratch);
      list_touched(plan.y, 1, rows_);
      list_touched(plan.x, kSegment, columns_);
      for (const int64_t y : rows_) {
        row_touched_[y] = 1;
        for (const int64_t segment : columns_) touched_[y * segments_ + segment] = 1;
      }
      budget -= rows_.size() * columns_.size();
    }

    is_whole_ = budget < 0;
    for (int64_t y = 0; y < height_; ++y) {
      if (is_whole_) {
        runs_.push_back({y, 0, width_});
      } else if (row_touched_[y]) {
        add_runs(y);
      }
    }
  }

 private:
  // Lists the cells of `cell` pixels that an axis touches, nearly always once each.
  template <class Entry>
  PYDET_INLINE static void list_touched(const AxisPlan<Entry>& axis, int64_t cell,
                                        std::vector<int64_t>& cells) {
    cells.clear();
    int64_t begin = 0, end = 0;  // a stretch that is listed already
    for (int64_t bin = 0; bin < axis.bins; ++bin) {
      for (int32_t i = 0; i < axis.length; ++i) {
        const Span span = pixels_of(axis[bin][i]);
        if (span.begin >= span.end) continue;
        const int64_t first = span.begin / cell;
        if (first < begin || first > end) begin = end = first;
        for (; end * cell < span.end; ++end) cells.push_back(end);
      }
    }
  }

  void add_runs(int64_t y) {
    const uint8_t *const row = &touched_[y * segments_], *const end = row + segments_;
    for (const uint8_t* first = row; (first = static_cast<const uint8_t*>(memchr(first, 1, end - first)));) {
      const uint8_t* const last = std::find(first, end, 0);
      const int64_t x = (first - row) * kSegment;
      runs_.push_back({y, x, minimum((last - row) * kSegment, width_) - x});
      first = last;
    }
  }

  const int64_t height_, width_, segments_;
  std::vector<uint8_t> touched_, row_touched_;
  std::vector<int64_t> rows_, columns_;
  std::vector<Run> runs_;
  bool is_whole_ = false;
};

}  // namespace
}  // namespace pydet::cpu
