// IoU matrices and their gradients, from tiles of boxes that stay in the first-level cache.
#pragma once

#include "common/iou.h"
#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

constexpr int64_t kPairsPerTask = 1 << 16;

template <class T, IouKind kKind, int kCapacity, template <class> class Shape = Box>
struct BoxTile {
  static constexpr bool kHasAngles = kKind == IouKind::Complete;

  Shape<Vec<T>> blocks[kCapacity / kBlockSize<T>];
  Vec<T> angles[kHasAngles ? kCapacity / kBlockSize<T> : 1];
  int64_t size;

  // Reads boxes from `first` until `end` or until the tile is full.
  void read(const View& boxes, BoxFormat format, int64_t image, int64_t first, int64_t end) {
    size = minimum<int64_t>(end - first, kCapacity);
    read_boxes(boxes, image, format, first, size, blocks);
    for (int64_t i = 0; kHasAngles && i < blocks_for<T>(size) * kBlockSize<T>; ++i) {
      angles[i / kBlockSize<T>].set(i % kBlockSize<T>, aspect_angle(box_at(blocks, i)));
    }
  }

  PYDET_INLINE Vec<T> block_angles(int64_t block) const { return kHasAngles ? angles[block] : Vec<T>(T(0)); }
  PYDET_INLINE Vec<T> angle_at(int64_t i) const {
    return Vec<T>(kHasAngles ? angles[i / kBlockSize<T>][i % kBlockSize<T>] : T(0));
  }
};

// Fills rows [row_begin, row_end) and columns [column_begin, column_end) of one image's matrix.
template <class T, IouKind kKind, template <class> class Shape>
void fill_iou(const IouForward& problem, int64_t image, int64_t row_begin, int64_t row_end,
              int64_t column_begin, int64_t column_end) {
  using V = Vec<T>;
  const int64_t width = problem.boxes2.size[1];
  T* const matrix = static_cast<T*>(problem.result) + image * problem.boxes1.size[1] * width;
  const V floor(denominator_floor<T>(problem));
  BoxTile<T, kKind, 128, Shape> rows;
  BoxTile<T, kKind, sizeof(Shape<T>) <= sizeof(Box<float>) ? 1024 : 512, Shape> columns;

  for (int64_t left = column_begin; left < column_end; left += columns.size) {
    columns.read(problem.boxes2, problem.format, image, left, column_end);
    const int64_t whole_blocks = columns.size / kBlockSize<T>, spare = columns.size % kBlockSize<T>;
    for (int64_t top = row_begin; top < row_end; top += rows.size) {
      rows.read(problem.boxes1, problem.format, image, top, row_end);
      for (int64_t i = 0; i < rows.size; ++i) {
        const Shape<V> box = broadcast(box_at(rows.blocks, i));
        const V angle = rows.angle_at(i);
        T* out = matrix + (top + i) * width + left;
        // The processor does not foresee the jump to the tile's next row.
        const int64_t next_row = top + i + 1 < row_end ? width : 0;
        for (int64_t j = 0; j < whole_blocks; ++j, out += kBlockSize<T>) {
          __builtin_prefetch(out + next_row, 1);
          store(out, iou_variant<kKind>(box, columns.blocks[j], angle - columns.block_angles(j), floor));
        }
        if (spare == 0) continue;
        const V last = iou_variant<kKind>(box, columns.blocks[whole_blocks],
                                          angle - columns.block_angles(whole_blocks), floor);
        // Spare lanes may run on into the next rows if this call has yet to fill those.
        if (columns.size == width && (row_end - top - i - 1) * width >= kBlockSize<T>) {
          store(out, last);
        } else {
          store_first(out, last, int(spare));
        }
      }
    }
  }
}

template <class T, IouKind kKind, template <class> class Shape = Box>
void iou_forward(const IouForward& problem, const Threads& threads) {
  const int64_t images = problem.boxes1.size[0], rows = problem.boxes1.size[1],
                columns = problem.boxes2.size[1];
  // Threads that own whole rows do not wait for each other's page faults.
  if (images * rows >= 8 * threads.count) {
    threads.parallel_for(images * rows, kPairsPerTask / columns, [&](int64_t begin, int64_t end) {
      for_each_image(begin, end, rows, [&](int64_t image, int64_t first, int64_t last) {
        fill_iou<T, kKind, Shape>(problem, image, first, last, 0, columns);
      });
    });
  } else {
    threads.parallel_for(columns, kPairsPerTask / (images * rows), [&](int64_t begin, int64_t end) {
      for (int64_t image = 0; image < images; ++image)
        fill_iou<T, kKind, Shape>(problem, image, 0, rows, begin, end);
    });
  }
}

// The gradient of boxes [begin, end) of an image. Each lane sums for one box, always in the same order.
template <class T, IouKind kKind>
void fill_iou_gradient(const IouBackward& problem, int64_t image, int64_t begin, int64_t end) {
  using V = Vec<T>;
  constexpr int kOwn = 64, kOthers = 64;
  const View& grad = problem.grad;
  const V floor(denominator_floor<T>(problem));
  BoxTile<T, kKind, kOwn> own;
  BoxTile<T, kKind, kOthers> others;
  alignas(V) T upstream[kOthers][kOwn];

  for (int64_t top = begin; top < end; top += own.size) {
    own.read(problem.boxes1, problem.format, image, top, end);
    CornerGradient<V> totals[kOwn / kBlockSize<T>] = {};
    if (own.size % kBlockSize<T> != 0) memset(upstream, 0, sizeof upstream);
    for (int64_t left = 0; left < grad.size[2]; left += others.size) {
      others.read(problem.boxes2, problem.format, image, left, grad.size[2]);
      copy_matrix<T>(Matrix<T>{grad.as<T>() + grad.offset(image, top, left), grad.stride[1], grad.stride[2]},
                     Matrix<T>{upstream[0], 1, kOwn}, own.size, others.size);
      for (int64_t block = 0; block < blocks_for<T>(own.size); ++block) {
        CornerGradient<V> sum{};
        for (int64_t j = 0; j < others.size; ++j) {
          sum.add(iou_gradient<kKind>(own.blocks[block], broadcast(box_at(others.blocks, j)),
                                      own.block_angles(block) - others.angle_at(j), floor,
                                      load<V>(&upstream[j][block * kBlockSize<T>])));
        }
        totals[block].add(sum);
      }
    }
    for (int64_t i = 0; i < own.size; ++i) {
      const CornerGradient<V>& total = totals[i / kBlockSize<T>];
      const int lane = i % kBlockSize<T>;
      write_gradient<T>({total.x1[lane], total.y1[lane], total.x2[lane], total.y2[lane]}, problem.format,
                        static_cast<T*>(problem.result) + (image * grad.size[1] + top + i) * 4);
    }
  }
}

template <class T, IouKind kKind>
void iou_backward(const IouBackward& problem, const Threads& threads) {
  const int64_t* size = problem.grad.size;
  const int64_t grain = maximum<int64_t>(kPairsPerTask / 4 / (size[2] + 1), kBlockSize<T>);
  threads.parallel_for(size[0] * size[1], grain, [&](int64_t begin, int64_t end) {
    for_each_image(begin, end, size[1], [&](int64_t image, int64_t first, int64_t last) {
      fill_iou_gradient<T, kKind>(problem, image, first, last);
    });
  });
}

void run(const IouForward& problem, const Threads& threads) {
  if (problem.boxes1.size[0] * problem.boxes1.size[1] * problem.boxes2.size[1] == 0) return;
  with_precision(problem.is_double(), [&](auto real) {
    if (problem.format == BoxFormat::Cxcywhr)
      return iou_forward<decltype(real), IouKind::Plain, RotatedBox>(problem, threads);
    with_kind(problem.kind, [&](auto kind) { iou_forward<decltype(real), kind.value>(problem, threads); });
  });
}

void run(const IouBackward& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) {
    with_kind(problem.kind, [&](auto kind) { iou_backward<decltype(real), kind.value>(problem, threads); });
  });
}

}  // namespace
}  // namespace pydet::cpu
