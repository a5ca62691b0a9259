// IoU matrices and their gradients. A block prepares a tile of boxes from each side in shared memory.
#include "common/iou.h"
#include "common/rotated_box.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, template <class> class Shape = Box>
struct alignas(8) AngledBox {
  Shape<T> box;
  T angle;  // of its diagonal
};

template <class T, IouKind kKind, template <class> class Shape = Box>
PYDET_DEVICE AngledBox<T, Shape> read_angled(const View& boxes, BoxFormat format, int64_t image,
                                             int64_t index) {
  Shape<T> box;
  read_shape(boxes, image, minimum(index, boxes.size[1] - 1), format, box);
  return {box, kKind == IouKind::Complete ? aspect_angle(box) : T(0)};
}

struct MatrixTiles {
  int lanes;  // threads across a tile, each with four columns; a power of two
  int rows;
  unsigned across, down;
};

// With kPacked every row is aligned, and a thread stores four adjacent columns at once. Otherwise its columns
// are `lanes` apart, so that a warp's stores are still adjacent.
template <class T, IouKind kKind, template <class> class Shape, bool kPacked>
__global__ void __launch_bounds__(kThreads) iou_kernel(IouForward problem, MatrixTiles tiles) {
  __shared__ AngledBox<T, Shape> rows[kThreads], columns[kThreads];
  const int thread = int(threadIdx.x);
  const int64_t height = problem.boxes1.size[1], width = problem.boxes2.size[1];
  unsigned image = blockIdx.x;
  const int64_t left = int64_t(take(image, tiles.across)) * 4 * tiles.lanes;
  const int64_t top = int64_t(take(image, tiles.down)) * tiles.rows;
  if (thread < tiles.rows)
    rows[thread] = read_angled<T, kKind, Shape>(problem.boxes1, problem.format, image, top + thread);
  if (thread < 4 * tiles.lanes) {
    columns[thread] = read_angled<T, kKind, Shape>(problem.boxes2, problem.format, image, left + thread);
  }
  __syncthreads();

  const int lane = thread & (tiles.lanes - 1), first = kPacked ? 4 * lane : lane,
            step = kPacked ? 1 : tiles.lanes;
  const int remaining = int(minimum<int64_t>(width - left - first, kThreads));
  if (remaining <= 0) return;
  AngledBox<T, Shape> mine[4];
  PYDET_UNROLL
  for (int k = 0; k < 4; ++k) mine[k] = columns[first + k * step];

  const T floor = denominator_floor<T>(problem);
  const int first_row = thread / tiles.lanes, row_step = kThreads / tiles.lanes;
  const int row_count = int(minimum<int64_t>(tiles.rows, height - top));
  int64_t at = (image * height + top + first_row) * width + left + first;
  for (int i = first_row; i < row_count; i += row_step, at += row_step * width) {
    const AngledBox<T, Shape> row = rows[i];
    Quad<T> values;
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k)
      values[k] = iou_variant<kKind>(row.box, mine[k].box, row.angle - mine[k].angle, floor);
    T* const out = static_cast<T*>(problem.result) + at;
    if (kPacked) {
      *reinterpret_cast<Quad<T>*>(out) = values;
    } else {
      PYDET_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (k * step < remaining) out[k * step] = values[k];
      }
    }
  }
}

struct GradientTiles {
  bool lanes_along_others;  // whichever way the upstream gradient is contiguous
  int own;                  // boxes a block
  unsigned own_tiles, splits;
  int64_t others_per_split;
};

// Writes partial[split, image, box, 4]. Sums have a fixed order, so they repeat exactly.
template <class T, IouKind kKind>
__global__ void __launch_bounds__(kThreads, 3)
    iou_gradient_kernel(IouBackward problem, GradientTiles tiles, T* partial) {
  __shared__ AngledBox<T> others[kThreads];
  __shared__ CornerGradient<T> sums[kThreads];
  const View& grad = problem.grad;
  const int thread = int(threadIdx.x), helpers = kThreads / tiles.own;
  const int slot = tiles.lanes_along_others ? warp_index() : lane_index();
  const int helper = tiles.lanes_along_others ? lane_index() : warp_index();
  unsigned image = blockIdx.x;
  const int64_t top = int64_t(take(image, tiles.own_tiles)) * tiles.own, split = take(image, tiles.splits);
  const int64_t end = minimum((split + 1) * tiles.others_per_split, grad.size[2]);

  const AngledBox<T> mine = read_angled<T, kKind>(problem.boxes1, problem.format, image, top + slot);
  const T floor = denominator_floor<T>(problem);
  CornerGradient<T> sum{};
  for (int64_t left = split * tiles.others_per_split; left < end; left += kThreads) {
    others[thread] = read_angled<T, kKind>(problem.boxes2, problem.format, image, left + thread);
    __syncthreads();
    const int count = top + slot < grad.size[1] ? int(minimum<int64_t>(end - left, kThreads)) : 0;
    for (int j = helper; j < count; j += helpers) {
      const AngledBox<T> other = others[j];
      const T upstream = grad.as<T>()[grad.offset(image, top + slot, left + j)];
      sum.add(iou_gradient<kKind>(mine.box, other.box, mine.angle - other.angle, floor, upstream));
    }
    __syncthreads();
  }

  sums[helper * tiles.own + slot] = sum;
  __syncthreads();
  if (thread >= tiles.own || top + thread >= grad.size[1]) return;
  CornerGradient<T> total{};
  for (int i = 0; i < helpers; ++i) total.add(sums[i * tiles.own + thread]);
  write_gradient(total, problem.format,
                 partial + ((split * grad.size[0] + image) * grad.size[1] + top + thread) * 4);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_splits_kernel(const T* partial, unsigned splits, int64_t size, T* total) {
  const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (i >= size) return;
  T sum = 0;
  for (unsigned split = 0; split < splits; ++split) sum += partial[split * size + i];
  total[i] = sum;
}

template <class T, IouKind kKind, template <class> class Shape = Box>
void iou_forward(const IouForward& problem, Context& context) {
  const int64_t images = problem.boxes1.size[0], height = problem.boxes1.size[1],
                width = problem.boxes2.size[1];
  int lanes = 1;
  while (4 * lanes < std::min<int64_t>(width, kThreads)) lanes *= 2;
  const int64_t across = ceil_div(width, 4 * lanes);
  // Tall tiles spread the cost of preparing columns; a small matrix needs short ones to fill the device.
  int rows = std::min(16 * kThreads / lanes, kThreads);
  while (rows > kThreads / lanes && images * across * ceil_div(height, rows) < kBlocksToFill / 2) rows /= 2;
  const int64_t down = ceil_div(height, rows);
  launch(context, width % 4 == 0 ? iou_kernel<T, kKind, Shape, true> : iou_kernel<T, kKind, Shape, false>,
         images * across * down, kThreads, problem,
         MatrixTiles{lanes, rows, unsigned(across), unsigned(down)});
}

template <class T, IouKind kKind>
void iou_backward(const IouBackward& problem, Context& context) {
  const int64_t images = problem.grad.size[0], boxes = problem.grad.size[1], others = problem.grad.size[2];
  const int64_t size = images * boxes * 4;
  T* const result = static_cast<T*>(problem.result);
  if (size == 0 || others == 0) return fill_bytes(context, result, size, 0);

  const bool along_others = others >= kWarp && (problem.grad.stride[1] != 1 || boxes < kWarp / 2);
  const int own = along_others ? kThreads / kWarp : kWarp;
  const int64_t own_tiles = ceil_div(boxes, own);
  const int64_t wanted_splits = std::min<int64_t>(ceil_div(kBlocksToFill, images * own_tiles), 128);
  const int64_t others_per_split = ceil_div(others, wanted_splits * kThreads) * kThreads;
  const int64_t splits = ceil_div(others, others_per_split);
  T* const partial = splits == 1 ? result : context.allocate<T>(splits * size);
  launch(context, iou_gradient_kernel<T, kKind>, images * splits * own_tiles, kThreads, problem,
         GradientTiles{along_others, own, unsigned(own_tiles), unsigned(splits), others_per_split}, partial);
  if (splits > 1)
    launch(context, sum_splits_kernel<T>, ceil_div(size, kThreads), kThreads, partial, splits, size, result);
}

}  // namespace

template <>
void solve(const IouForward& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    if (problem.format == BoxFormat::Cxcywhr)
      return iou_forward<decltype(real), IouKind::Plain, RotatedBox>(problem, context);
    with_kind(problem.kind,
              [&](auto kind) { iou_forward<decltype(real), decltype(kind)::value>(problem, context); });
  });
}

template <>
void solve(const IouBackward& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    with_kind(problem.kind,
              [&](auto kind) { iou_backward<decltype(real), decltype(kind)::value>(problem, context); });
  });
}

}  // namespace pydet::cuda
