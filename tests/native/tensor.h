// A tensor in a heap block of exactly its size, so that AddressSanitizer sees the smallest overrun.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "common/view.h"

namespace pydet::test {

using Index = std::array<int64_t, 4>;

enum class Layout { Contiguous, ChannelsLast, Transposed, EveryOtherElement };

class Tensor {
 public:
  // Starts full of a value that no kernel produces, which exposes results that were never written.
  Tensor(DType dtype, const std::vector<int64_t>& sizes, Layout layout = Layout::Contiguous) {
    view_.dtype = dtype;
    std::copy(sizes.begin(), sizes.end(), view_.size);
    const Index innermost_first = layout == Layout::ChannelsLast ? Index{1, 3, 2, 0}
                                  : layout == Layout::Transposed ? Index{0, 1, 2, 3}
                                                                 : Index{3, 2, 1, 0};
    const int64_t step = layout == Layout::EveryOtherElement ? 2 : 1;
    int64_t elements = 1;
    for (const int64_t axis : innermost_first) {
      if (axis < int64_t(sizes.size())) view_.stride[axis] = step * elements;
      elements *= view_.size[axis];
    }
    if (elements == 0) return;  // and its data is null, as in torch
    visit([&](auto* data) { bytes_.assign(((elements - 1) * step + 1) * sizeof *data, 0x7f); });
    view_.data = bytes_.data();
  }

  Tensor(Tensor&&) = default;

  const View& view() const { return view_; }
  int64_t size(int axis) const { return view_.size[axis]; }

  double get(Index at) const {
    double value = 0;
    visit([&](auto* data) { value = double(data[offset(at)]); });
    return value;
  }

  void set(Index at, double value) {
    visit([&](auto* data) { data[offset(at)] = std::remove_pointer_t<decltype(data)>(value); });
  }

  template <class Body>
  void for_each_index(Body body) const {
    for (int64_t i = 0; i < size(0); ++i)
      for (int64_t j = 0; j < size(1); ++j)
        for (int64_t k = 0; k < size(2); ++k)
          for (int64_t l = 0; l < size(3); ++l) body(Index{i, j, k, l});
  }

  template <class Generator>
  void fill(Generator next) {
    for_each_index([&](Index at) { set(at, next()); });
  }

 private:
  int64_t offset(Index at) const { return view_.offset(at[0], at[1], at[2], at[3]); }

  template <class Body>
  void visit(Body body) const {
    if (view_.dtype == DType::Int32) return body(view_.as<int32_t>());
    if (view_.dtype == DType::Int64) return body(view_.as<int64_t>());
    with_storage_type(view_.dtype, [&](auto stored) { body(view_.as<decltype(stored)>()); });
  }

  View view_;
  std::vector<unsigned char> bytes_;
};

}  // namespace pydet::test
