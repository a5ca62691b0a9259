// Boxes in blocks of one vector's width, a box to a lane.
#pragma once

#include "common/rotated_box.h"
#include "cpu/simd/transfer.h"

namespace pydet::cpu {
namespace {

template <class T>
using BoxBlock = Box<Vec<T>>;

template <class T>
constexpr int kBlockSize = kLanes<Vec<T>>;

template <class T>
PYDET_INLINE int64_t blocks_for(int64_t boxes) {
  return ceil_div(boxes, kBlockSize<T>);
}

// Shape is Box or RotatedBox.
template <template <class> class Shape, class T>
PYDET_INLINE Shape<T> box_at(const Shape<Vec<T>>* blocks, uint64_t index) {
  Shape<T> box;
  const int lane = index % kBlockSize<T>;
  for_each_field(box, blocks[index / kBlockSize<T>],
                 [lane](T& field, const Vec<T>& lanes) { field = lanes[lane]; });
  return box;
}

template <template <class> class Shape, class T>
PYDET_INLINE void set_box(Shape<Vec<T>>* blocks, uint64_t index, const Shape<T>& box) {
  const int lane = index % kBlockSize<T>;
  for_each_field(blocks[index / kBlockSize<T>], box,
                 [lane](Vec<T>& lanes, T field) { lanes.set(lane, field); });
}

template <template <class> class Shape, class T>
PYDET_INLINE Shape<Vec<T>> broadcast(const Shape<T>& box) {
  Shape<Vec<T>> block;
  for_each_field(block, box, [](Vec<T>& lanes, T field) { lanes = Vec<T>(field); });
  return block;
}

// Reads boxes index_of(0) to index_of(count - 1) of an image. Spare lanes repeat the last box.
template <class T, class IndexOf>
void gather_boxes(const View& boxes, int64_t image, BoxFormat format, int64_t count, IndexOf index_of,
                  BoxBlock<T>* blocks) {
  const bool plain_rows =
      boxes.stride[2] == 1 && boxes.dtype == (sizeof(T) == 4 ? DType::Float32 : DType::Float64);
  const int64_t origin = boxes.offset(image), stride = boxes.stride[1];
  for (int64_t first = 0; first < count; first += kBlockSize<T>) {
    Columns<Vec<T>> raw;
    const T* const data = plain_rows ? boxes.as<T>() + origin : nullptr;
    if (plain_rows && first + kBlockSize<T> <= count) {
      raw = load_columns<Vec<T>>([&](int lane) { return data + index_of(first + lane) * stride; });
    } else if (plain_rows) {
      raw = load_columns<Vec<T>>(
          [&](int lane) { return data + index_of(minimum(first + lane, count - 1)) * stride; });
    } else {
      T rows[kBlockSize<T>][4];
      for (int lane = 0; lane < kBlockSize<T>; ++lane) {
        const int64_t at = origin + index_of(minimum(first + lane, count - 1)) * stride;
        for (int k = 0; k < 4; ++k) rows[lane][k] = boxes.read<T>(at + k * boxes.stride[2]);
      }
      raw = load_columns<Vec<T>>([&](int lane) { return +rows[lane]; });
    }
    *blocks++ = make_box(raw.column[0], raw.column[1], raw.column[2], raw.column[3], format);
  }
}

template <class T, class IndexOf>
void gather_boxes(const View& boxes, int64_t image, BoxFormat, int64_t count, IndexOf index_of,
                  RotatedRow<Vec<T>>* blocks) {
  for (int64_t i = 0; i < blocks_for<T>(count) * kBlockSize<T>; ++i) {
    const RotatedRow<T> row = read_rotated_row<T>(boxes, image, index_of(minimum(i, count - 1)));
    for (int k = 0; k < 5; ++k) blocks[i / kBlockSize<T>].column[k].set(i % kBlockSize<T>, row.column[k]);
  }
}

template <class T, class IndexOf>
void gather_boxes(const View& boxes, int64_t image, BoxFormat format, int64_t count, IndexOf index_of,
                  RotatedBox<Vec<T>>* blocks) {
  for (int64_t first = 0; first < count; first += kBlockSize<T>) {
    RotatedRow<Vec<T>> rows{};
    gather_boxes(
        boxes, image, format, minimum<int64_t>(count - first, kBlockSize<T>),
        [&](int64_t lane) { return index_of(first + lane); }, &rows);
    *blocks++ = make_box(rows);
  }
}

template <class Block>
void read_boxes(const View& boxes, int64_t image, BoxFormat format, int64_t first, int64_t count,
                Block* blocks) {
  gather_boxes(boxes, image, format, count, [first](int64_t i) { return first + i; }, blocks);
}

}  // namespace
}  // namespace pydet::cpu
