// The rows of `rois` that a call handles, read once and listed image by image.
#pragma once

#include <numeric>
#include <vector>

#include "common/roi.h"
#include "cpu/memory.h"

namespace pydet::cpu {

template <class T>
class RoisByImage {
 public:
  explicit RoisByImage(const RoiOperands& operands)
      : first_of_image_(operands.map.size[0] + 1),
        rois_(operands.rois.size[0]),
        rows_(operands.rois.size[0]) {
    const int64_t count = operands.rois.size[0];
    for (int64_t row = 0; row < count; ++row) {
      rois_[row] = read_roi<T>(operands, row);
      if (rois_[row].image >= 0) ++first_of_image_[rois_[row].image];
    }
    std::partial_sum(first_of_image_.begin(), first_of_image_.end(), first_of_image_.begin());
    for (int64_t row = count - 1; row >= 0; --row) {
      if (rois_[row].image >= 0) rows_[--first_of_image_[rois_[row].image]] = row;
    }
  }

  int64_t size() const { return first_of_image_.back(); }
  int64_t first_of(int64_t image) const { return first_of_image_[image]; }
  int64_t row(int64_t position) const { return rows_[position]; }
  const Roi<T>& roi(int64_t position) const { return rois_[rows_[position]]; }

 private:
  std::vector<int64_t> first_of_image_;
  Buffer<Roi<T>> rois_;  // by row
  Buffer<int64_t> rows_;
};

}  // namespace pydet::cpu
