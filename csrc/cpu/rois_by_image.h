// The rows of `rois` that a call handles, listed image by image.
#pragma once

#include <numeric>
#include <vector>

#include "common/roi.h"
#include "cpu/memory.h"

namespace pydet::cpu {

class RoisByImage {
 public:
  explicit RoisByImage(const RoiOperands& operands)
      : first_of_image_(operands.map.size[0] + 1), rows_(operands.rois.size[0]) {
    const int64_t count = operands.rois.size[0];
    Buffer<int64_t> images(count);
    for (int64_t row = 0; row < count; ++row) {
      images[row] = operands.map.is_double() ? read_roi<double>(operands, row).image
                                             : read_roi<float>(operands, row).image;
      if (images[row] >= 0) ++first_of_image_[images[row]];
    }
    std::partial_sum(first_of_image_.begin(), first_of_image_.end(), first_of_image_.begin());
    for (int64_t row = count - 1; row >= 0; --row) {
      if (images[row] >= 0) rows_[--first_of_image_[images[row]]] = row;
    }
  }

  int64_t size() const { return first_of_image_.back(); }
  int64_t first_of(int64_t image) const { return first_of_image_[image]; }
  int64_t operator[](int64_t position) const { return rows_[position]; }

 private:
  std::vector<int64_t> first_of_image_;
  Buffer<int64_t> rows_;
};

}  // namespace pydet::cpu
