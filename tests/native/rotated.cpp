#include <complex>

#include "boxes.h"
#include "common/iou.h"
#include "common/suppression.h"

namespace pydet::test {
namespace {

using Point = std::complex<double>;
using Polygon = std::vector<Point>;

double cross(Point a, Point b) { return a.real() * b.imag() - a.imag() * b.real(); }

double area(const Polygon& polygon) {
  double twice = 0;
  for (size_t i = 0; i < polygon.size(); ++i) twice += cross(polygon[i], polygon[(i + 1) % polygon.size()]);
  return twice / 2;
}

// Sutherland and Hodgman's clipping, by each side of a convex window.
Polygon clip(Polygon polygon, const Polygon& window) {
  for (size_t side = 0; side < window.size(); ++side) {
    const Point from = window[side], direction = window[(side + 1) % window.size()] - from;
    Polygon inside;
    for (size_t i = 0; i < polygon.size(); ++i) {
      const Point p = polygon[i], q = polygon[(i + 1) % polygon.size()];
      const double depth_p = cross(direction, p - from), depth_q = cross(direction, q - from);
      if (depth_p >= 0) inside.push_back(p);
      if ((depth_p >= 0) != (depth_q >= 0)) inside.push_back(p + (q - p) * (depth_p / (depth_p - depth_q)));
    }
    polygon = inside;
  }
  return polygon;
}

// No corners for a box that is empty, inverted or not finite.
Polygon corners(const Tensor& boxes, int64_t index) {
  const auto field = [&](int64_t k) { return boxes.get({0, index, k}); };
  const double w = field(2) / 2, h = field(3) / 2;
  if (!std::isfinite(field(0) + field(1) + w + h + field(4)) || w <= 0 || h <= 0) return {};
  Polygon polygon = {{-w, -h}, {w, -h}, {w, h}, {-w, h}};
  for (Point& corner : polygon)
    corner = Point(field(0), field(1)) + corner * std::polar(1.0, -field(4) * M_PI / 180);
  return polygon;
}

double polygon_iou(const Polygon& a, const Polygon& b) {
  if (a.empty() || b.empty()) return 0;
  const double shared = area(clip(a, b));
  return shared / (area(a) + area(b) - shared);
}

// On whole numbers and eighths of a turn, sides and corners often coincide.
Tensor rotated_boxes(Trial& trial, int64_t count, double extent, bool on_a_grid) {
  Tensor boxes = trial.input(trial.dtype(), {1, count, 5});
  boxes.for_each_index([&](Index at) {
    const double step = at[2] == 4 ? 45 : 1;
    const double value = at[2] < 2   ? trial.uniform(0, extent)
                         : at[2] < 4 ? trial.uniform(0.5, 9)
                                     : trial.uniform(-9, 9);
    boxes.set(at, trial.chance(0.02) ? trial.pick({kNan, kInf, -kInf, 0.0, -3.0})
                                     : step * (on_a_grid ? std::round(value) : value));
  });
  return boxes;
}

Tensor iou_matrix(Trial& trial, const Tensor& boxes1, const Tensor& boxes2) {
  const BoxPairs pairs{boxes1.view(), boxes2.view(), IouKind::Plain, BoxFormat::Cxcywhr, 0};
  Tensor matrix(pairs.is_double() ? DType::Float64 : DType::Float32, {boxes1.size(1), boxes2.size(1)});
  trial.solve(IouForward{pairs, matrix.view().data});
  return matrix;
}

}  // namespace

void check_rotated_iou(Trial& trial) {
  const bool on_a_grid = trial.chance(0.5), tall = trial.chance(0.5);
  const int64_t few = trial.below(12),
                many = trial.chance(0.8) ? trial.below(19) : trial.pick({65, 257, 1025});
  const Tensor rows = rotated_boxes(trial, tall ? many : few, 8, on_a_grid);
  const Tensor columns = rotated_boxes(trial, tall ? few : many, 8, on_a_grid);
  const Tensor found = iou_matrix(trial, rows, columns);
  found.for_each_index([&](Index at) {
    const double expected = polygon_iou(corners(rows, at[0]), corners(columns, at[1]));
    Trial::expect("iou", at, found.get(at), expected, found.view().is_double() ? 1e-11 : 1e-5);
  });
}

// Suppression must be exactly greedy on the kernel's own matrix, with and without the spatial grid.
void check_rotated_nms(Trial& trial) {
  const int64_t size = trial.chance(0.8) ? 1 + trial.below(70) : 800;
  Tensor boxes = rotated_boxes(trial, size, 6 * std::sqrt(size), trial.chance(0.5));
  // Needles, which the grid measures along their own direction.
  for (int64_t box = trial.chance(0.5) ? 0 : size; box < size; ++box)
    boxes.set({0, box, 3}, 0.125), boxes.set({0, box, 4}, 30 + 80 * (box % 2));
  Tensor scores(DType::Float32, {1, size, 1});
  scores.fill([] { return 1; });  // which ranks the boxes by index
  const Tensor index(DType::Int64, {size}), count(DType::Int64, {1}), iou = iou_matrix(trial, boxes, boxes);
  const double threshold = trial.pick({0.0, 0.125, 0.5});
  trial.solve(Nms{boxes.view(), scores.view(), View{}, BoxFormat::Cxcywhr, OverlapKind::Iou, threshold, false,
                  0, size, index.view().as<int64_t>(), nullptr, count.view().as<int64_t>()});

  std::vector<int64_t> kept;
  for (int64_t box = 0; box < size; ++box) {
    const auto suppresses = [&](int64_t other) { return iou.get({other, box}) > threshold; };
    if (std::none_of(kept.begin(), kept.end(), suppresses)) kept.push_back(box);
  }
  Trial::expect("count", {}, count.get({}), kept.size());
  for (int64_t i = 0; i < int64_t(kept.size()); ++i) Trial::expect("index", {i}, index.get({i}), kept[i]);
}

}  // namespace pydet::test
