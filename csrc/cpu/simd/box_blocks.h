// Boxes in blocks of one vector's width, a box to a lane.
#pragma once

#include "common/box.h"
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

template <class T>
PYDET_INLINE Box<T> box_at(const BoxBlock<T>* blocks, uint64_t index) {
  const BoxBlock<T>& block = blocks[index / kBlockSize<T>];
  const int lane = index % kBlockSize<T>;
  return {block.x1[lane], block.y1[lane], block.x2[lane], block.y2[lane], block.area[lane]};
}

template <class T>
PYDET_INLINE void set_box(BoxBlock<T>* blocks, uint64_t index, const Box<T>& box) {
  BoxBlock<T>& block = blocks[index / kBlockSize<T>];
  const int lane = index % kBlockSize<T>;
  block.x1.set(lane, box.x1), block.y1.set(lane, box.y1);
  block.x2.set(lane, box.x2), block.y2.set(lane, box.y2);
  block.area.set(lane, box.area);
}

template <class T>
PYDET_INLINE BoxBlock<T> broadcast(const Box<T>& box) {
  return {Vec<T>(box.x1), Vec<T>(box.y1), Vec<T>(box.x2), Vec<T>(box.y2), Vec<T>(box.area)};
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
    if (plain_rows && first + kBlockSize<T> <= count) {
      const T* data = boxes.as<T>() + origin;
      raw = load_columns<Vec<T>>([&](int lane) { return data + index_of(first + lane) * stride; });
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

template <class T>
void read_boxes(const View& boxes, int64_t image, BoxFormat format, int64_t first, int64_t count,
                BoxBlock<T>* blocks) {
  gather_boxes<T>(boxes, image, format, count, [first](int64_t i) { return first + i; }, blocks);
}

}  // namespace
}  // namespace pydet::cpu
