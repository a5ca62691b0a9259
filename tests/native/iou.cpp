#include "common/iou.h"
#include "boxes.h"

namespace pydet::test {
namespace {

// Two sets of boxes whose sizes straddle vectors and tiles; now and then, enough for several threads.
struct Pairs {
  explicit Pairs(Trial& trial)
      : scene(trial, 40),
        sizes(pick_sizes(trial)),
        boxes1(scene.boxes(sizes[0], sizes[1])),
        boxes2(scene.boxes(sizes[0], sizes[2])),
        problem{boxes1.view(), boxes2.view(), IouKind(trial.below(4)), BoxFormat(trial.below(3)), kEps},
        dtype(problem.is_double() ? DType::Float64 : DType::Float32) {}

  static std::vector<int64_t> pick_sizes(Trial& trial) {
    if (trial.chance(0.06)) return trial.pick<std::vector<int64_t>>({{1, 3, 22003}, {2, 259, 131}});
    const int64_t images = trial.pick({1, 1, 3}), few = trial.below(19);
    const int64_t many = trial.chance(0.6) ? trial.below(19) : trial.pick({63, 64, 65, 257, 1025});
    return trial.pick<std::vector<int64_t>>({{images, few, many}, {images, many, few}});
  }

  Scene scene;
  const std::vector<int64_t> sizes;
  const Tensor boxes1, boxes2;
  const BoxPairs problem;
  const DType dtype;
};

template <class T>
void expect_matrix(const Pairs& pairs, const Tensor& found) {
  const BoxPairs& problem = pairs.problem;
  const double tolerance = problem.kind == IouKind::Complete ? 16 * std::numeric_limits<T>::epsilon() : 0;
  for (int64_t image = 0; image < found.size(0); ++image) {
    const auto rows = naive_boxes<T>(pairs.boxes1, image, problem.format);
    const auto columns = naive_boxes<T>(pairs.boxes2, image, problem.format);
    for (int64_t i = 0; i < found.size(1); ++i) {
      for (int64_t j = 0; j < found.size(2); ++j) {
        const T expected = naive_variant(rows[i], columns[j], problem.kind);
        Trial::expect("iou", {image, i, j}, found.get({image, i, j}), expected, tolerance);
      }
    }
  }
}

// Sums the library's own formula a pair at a time. gradcheck, in the Python tests, vouches for the formula.
template <class T, IouKind kKind>
void expect_gradient(const BoxPairs& problem, const Tensor& grad, const Tensor& found) {
  for (int64_t image = 0; image < grad.size(0); ++image) {
    for (int64_t i = 0; i < grad.size(1); ++i) {
      const Box<T> a = read_box<T>(problem.boxes1, image, i, problem.format);
      CornerGradient<double> sum{};
      double magnitude = 0;
      for (int64_t j = 0; j < grad.size(2); ++j) {
        const Box<T> b = read_box<T>(problem.boxes2, image, j, problem.format);
        const CornerGradient<T> term =
            iou_gradient<kKind>(a, b, aspect_angle(a) - aspect_angle(b), T(kEps), T(grad.get({image, i, j})));
        sum.add({term.x1, term.y1, term.x2, term.y2});
        magnitude += std::abs(term.x1) + std::abs(term.y1) + std::abs(term.x2) + std::abs(term.y2);
      }
      double expected[4];
      write_gradient(sum, problem.format, expected);
      const double tolerance = 64 * std::numeric_limits<T>::epsilon() * magnitude + kTiny<T>;
      for (int64_t k = 0; k < 4; ++k) {
        Trial::expect("gradient", {image, i, k}, found.get({image, i, k}), expected[k], tolerance);
      }
    }
  }
}

}  // namespace

void check_iou(Trial& trial) {
  const Pairs pairs(trial);
  const Tensor result(pairs.dtype, pairs.sizes);
  trial.solve(IouForward{pairs.problem, result.view().data});
  with_precision(pairs.problem.is_double(), [&](auto real) { expect_matrix<decltype(real)>(pairs, result); });
}

void check_iou_backward(Trial& trial) {
  const Pairs pairs(trial);
  Tensor grad = trial.input(pairs.dtype, pairs.sizes);
  grad.fill([&] { return trial.uniform(-1, 1); });
  const Tensor result(pairs.dtype, {pairs.sizes[0], pairs.sizes[1], 4});
  trial.solve(IouBackward{pairs.problem, grad.view(), result.view().data});
  with_precision(pairs.problem.is_double(), [&](auto real) {
    with_kind(pairs.problem.kind,
              [&](auto kind) { expect_gradient<decltype(real), kind.value>(pairs.problem, grad, result); });
  });
}

}  // namespace pydet::test
