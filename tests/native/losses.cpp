#include "boxes.h"
#include "common/focal.h"
#include "common/paired.h"

namespace pydet::test {

// The gradient's formula is checked against autograd in tests/ops, and here the vectors against the scalars.
void check_paired_iou(Trial& trial) {
  const int64_t size = trial.pick({0, 1, 7, 9, 256, 300});
  Scene scene(trial, 20);
  const Tensor a = scene.boxes(1, size), b = scene.boxes(1, size);
  Pairs pairs{a.view(), b.view(), PairKind(trial.below(7)), kEps, false, nullptr};
  const DType dtype = pairs.is_double() ? DType::Float64 : DType::Float32;
  const Tensor values(dtype, {size}), gradients(dtype, {size, 4});
  Tensor grad = trial.input(dtype, {size});
  grad.fill([&] { return trial.uniform(-1, 1); });
  if (pairs.kind == PairKind::Generalized) pairs.eps = 0;
  pairs.result = values.view().data;
  trial.solve(PairedForward{pairs});
  pairs.result = gradients.view().data;
  const PairedBackward backward{pairs, grad.view()};
  trial.solve(backward);

  with_precision(pairs.is_double(), [&](auto real) {
    using T = decltype(real);
    const auto first = naive_boxes<T>(a, 0), second = naive_boxes<T>(b, 0);
    for (int64_t i = 0; i < size; ++i) {
      if (pairs.kind <= PairKind::Complete) {
        Trial::expect("overlap", {i}, values.get({i}),
                      naive_variant(first[i], second[i], IouKind(pairs.kind)), 1e-5);
      }
      const T by_y2 =
          backward.gradient(read_box<T>(a.view(), 0, i), read_box<T>(b.view(), 0, i), T(grad.get({i}))).y2;
      Trial::expect("gradient", {i}, gradients.get({i, 3}), by_y2, 1e-4 * (1 + std::abs(by_y2)));
    }
  });
}

void check_focal_loss(Trial& trial) {
  const int64_t classes = trial.pick({1, 3, 80, 1500}), rows = trial.pick({0, 1, 9, 2100, 20000}) / classes;
  const bool has_classes = trial.chance(0.5);
  Tensor logits(trial.dtype(), {rows, classes});
  Tensor targets = has_classes ? Tensor(DType::Int64, {rows}) : Tensor(trial.dtype(), {rows, classes});
  logits.fill([&] { return trial.uniform(-12, 12); });
  targets.fill([&] { return has_classes ? double(trial.below(classes + 2) - 2) : trial.uniform(0, 1); });
  const Focal focal{logits.view(), targets.view(), trial.pick({0.25, -1.0}), trial.pick({2.0, 0.0, 1.5})};
  const DType dtype = focal.is_double() ? DType::Float64 : DType::Float32;
  const Tensor losses(dtype, {rows, classes}), sum(dtype, {1}),
      gradients(logits.view().dtype, {rows, classes});
  Tensor grad(dtype, {rows, classes});
  grad.fill([&] { return trial.uniform(-1, 1); });
  trial.solve(FocalForward{focal, false, losses.view().data});
  trial.solve(FocalForward{focal, true, sum.view().data});
  trial.solve(FocalBackward{focal, grad.view(), gradients.view()});

  double total = 0;
  logits.for_each_index([&](Index at) {
    const double label = has_classes ? targets.get({at[0]}) : -1,
                 t = has_classes ? label == at[1] : targets.get(at);
    const auto loss = [&](double x) {
      const double p = 1 / (1 + std::exp(-x)),
                   weight = focal.alpha < 0 ? 1 : focal.alpha * t + (1 - focal.alpha) * (1 - t);
      return label == -2 ? 0
                         : -weight * std::pow(1 - p * t - (1 - p) * (1 - t), focal.gamma) *
                               (t * std::log(p) + (1 - t) * std::log(1 - p));
    };
    const double x = logits.get(at), slope = (loss(x + 1e-4) - loss(x - 1e-4)) / 2e-4;
    total += loss(x);
    Trial::expect("loss", at, losses.get(at), loss(x), 1e-5);
    Trial::expect("gradient", at, gradients.get(at), slope * grad.get(at), 5e-3);
  });
  Trial::expect("sum", {}, sum.get({0}), total, 1e-5 * (1 + total));
}

}  // namespace pydet::test
