#include "common/iou.h"
#include "bindings/backend.h"
#include "bindings/box_format.h"

namespace pydet {
namespace {

BoxPairs checked_pairs(const Argument& boxes1, const Argument& boxes2, int64_t kind, int64_t format,
                       double eps) {
  const bool batched = boxes1.dim() == 3;
  const int64_t numbers = numbers_in(checked_format(format));
  boxes1.require(boxes1.has_shape({kAny, numbers}) || boxes1.has_shape({kAny, kAny, numbers}), "[..., N, ",
                 numbers, "]");
  boxes2.require(
      batched ? boxes2.has_shape({boxes1.size(0), kAny, numbers}) : boxes2.has_shape({kAny, numbers}),
      "[..., M, ", numbers, "] to go with boxes1 of shape ", boxes1);
  boxes2.require_device_of(boxes1);
  if (kind < 0 || kind > int(IouKind::Complete)) refuse("kind must be from 0 to 3, got ", kind);
  if (BoxFormat(format) == BoxFormat::Cxcywhr && IouKind(kind) != IouKind::Plain) {
    refuse("fmt must not be rotated for generalized, distance or complete IoU");
  }
  not_negative("eps", eps);
  return {boxes1.floats(!batched), boxes2.floats(!batched), IouKind(kind), BoxFormat(format), eps};
}

// A value for each pair.
View checked_matrix(const Argument& matrix, const Argument& boxes1, const BoxPairs& pairs) {
  const bool batched = boxes1.dim() == 3;
  const int64_t rows = pairs.boxes1.size[1], columns = pairs.boxes2.size[1];
  matrix.require(
      batched ? matrix.has_shape({boxes1.size(0), rows, columns}) : matrix.has_shape({rows, columns}),
      "[..., ", rows, ", ", columns, "]");
  matrix.require_device_of(boxes1);
  return matrix.exactly(arithmetic_type(pairs), !batched);
}

// [B, N, columns], without B if the boxes came without.
Result result_by_box(const Backend& backend, const BoxPairs& pairs, bool batched, int64_t columns) {
  const int64_t sizes[] = {pairs.boxes1.size[0], pairs.boxes1.size[1], columns};
  return backend.result(arithmetic_type(pairs), Sizes(sizes + !batched, 2 + batched));
}

Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2, int64_t kind, int64_t format, double eps) {
  const BoxPairs pairs = checked_pairs({"boxes1", boxes1}, {"boxes2", boxes2}, kind, format, eps);
  Backend backend(boxes1);
  const Result matrix = result_by_box(backend, pairs, boxes1.dim() == 3, pairs.boxes2.size[1]);
  backend.solve(IouForward{pairs, matrix.view.data});
  return matrix.tensor;
}

bool share_memory(const View& one, const View& other) {
  const auto end = [](const View& view) {
    const int64_t last = view.offset(view.size[0] - 1, view.size[1] - 1, view.size[2] - 1);
    int64_t bytes = 0;
    with_storage_type(view.dtype, [&](auto stored) { bytes = (last + 1) * sizeof stored; });
    return view.as<char>() + bytes;
  };
  return one.as<char>() < end(other) && other.as<char>() < end(one);
}

void box_iou_into(const Tensor& boxes1, const Tensor& boxes2, int64_t kind, int64_t format, double eps,
                  const Tensor& out_tensor) {
  const Argument first("boxes1", boxes1), out("out", out_tensor);
  const BoxPairs pairs = checked_pairs(first, {"boxes2", boxes2}, kind, format, eps);
  const View matrix = checked_matrix(out, first, pairs);
  if (!out_tensor.is_contiguous()) refuse("out must be contiguous");
  if (out_tensor.numel() == 0) return;
  if (share_memory(matrix, pairs.boxes1) || share_memory(matrix, pairs.boxes2))
    refuse("out must not share memory with the boxes");
  Backend(boxes1).solve(IouForward{pairs, out_tensor.mutable_data_ptr()});
}

Tensor box_iou_backward(const Tensor& grad_tensor, const Tensor& boxes1, const Tensor& boxes2, int64_t kind,
                        int64_t format, double eps) {
  const Argument grad("grad", grad_tensor), first("boxes1", boxes1);
  const BoxPairs pairs = checked_pairs(first, {"boxes2", boxes2}, kind, format, eps);
  if (pairs.format == BoxFormat::Cxcywhr) refuse("format must not be rotated: that gradient has no kernel");
  const View upstream = checked_matrix(grad, first, pairs);

  Backend backend(boxes1);
  const Result gradient = result_by_box(backend, pairs, first.dim() == 3, 4);
  backend.solve(IouBackward{pairs, upstream, gradient.view.data});
  return gradient.tensor;
}

PYDET_SCHEMAS(library) {
  library.def("box_iou(Tensor boxes1, Tensor boxes2, int kind, int format, float eps) -> Tensor");
  library.def("box_iou.inference(Tensor boxes1, Tensor boxes2, int kind, int format, float eps) -> Tensor");
  library.def(
      "box_iou_into(Tensor boxes1, Tensor boxes2, int kind, int format, float eps, Tensor(a!) out) -> ()");
  library.def(
      "box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, int kind, int format, float eps) -> "
      "Tensor");
}

PYDET_KERNELS(library) {
  library.impl("box_iou", TORCH_BOX(&box_iou));
  library.impl("box_iou.inference", TORCH_BOX(&box_iou));
  library.impl("box_iou_into", TORCH_BOX(&box_iou_into));
  library.impl("box_iou_backward", TORCH_BOX(&box_iou_backward));
}

}  // namespace
}  // namespace pydet
