// Awkward boxes, and their IoU worked out straight from the operators' contract.
#pragma once

#include "common/box.h"
#include "trial.h"

namespace pydet::test {

// Draws boxes that share a look: how crowded they are, how their sizes vary, and how many are degenerate.
class Scene {
 public:
  Scene(Trial& trial, double extent)
      : trial_(trial),
        extent_(extent),
        origin_(trial.pick({0.0, 0.0, -extent / 2, 1e4})),
        octaves_(trial.pick({1.0, 3.0, 12.0})),
        on_whole_pixels_(trial.chance(0.3)),
        degenerate_share_(trial.pick({0.0, 0.1})) {}

  Tensor boxes(int64_t images, int64_t count) {
    Tensor boxes = trial_.input(trial_.dtype(), {images, count, 4});
    for (int64_t image = 0; image < images; ++image) {
      for (int64_t i = 0; i < count; ++i) {
        const std::array<double, 4> box = next_box();
        for (int64_t k = 0; k < 4; ++k) boxes.set({image, i, k}, box[k]);
      }
    }
    return boxes;
  }

 private:
  std::array<double, 4> next_box() {
    std::array<double, 4> box;
    const bool near_previous = trial_.chance(0.3);
    for (const int axis : {0, 1}) {
      const double previous_side = previous_[axis + 2] - previous_[axis];
      box[axis] = near_previous ? previous_[axis] + previous_side * trial_.uniform(-0.3, 0.3)
                                : origin_ + trial_.uniform(0, extent_);
      box[axis + 2] = box[axis] + (near_previous ? previous_side * trial_.uniform(0.7, 1.4)
                                                 : 8 * std::exp2(octaves_ * trial_.uniform(-0.5, 0.5)));
    }
    if (on_whole_pixels_) {  // which gives ties, and IoUs that equal a threshold
      for (double& coordinate : box) coordinate = std::round(coordinate);
    }
    previous_ = box;
    if (!trial_.chance(degenerate_share_)) return box;

    if (trial_.chance(0.2)) return {box[2], box[3], box[0], box[1]};
    const int64_t k = trial_.below(4);
    box[k] = trial_.pick({box[k ^ 2], kNan, kInf, -kInf, 3e38, -3e38, 1e300, 1e-40});
    return box;
  }

  Trial& trial_;
  const double extent_, origin_, octaves_;
  const bool on_whole_pixels_;
  const double degenerate_share_;
  std::array<double, 4> previous_ = {0, 0, 8, 8};
};

template <class T>
struct NaiveBox {
  T x1, y1, x2, y2;
  bool is_finite;

  T width() const { return std::max<T>(x2 - x1, 0); }
  T height() const { return std::max<T>(y2 - y1, 0); }
};

template <class T>
std::vector<NaiveBox<T>> naive_boxes(const Tensor& boxes, int64_t image, BoxFormat format = BoxFormat::Xyxy) {
  const T limit = T(sizeof(T) == 4 ? 0x1p60 : 0x1p500);
  const auto tame = [&](T coordinate) { return std::clamp(coordinate, -limit, limit); };
  std::vector<NaiveBox<T>> result;
  for (int64_t i = 0; i < boxes.size(1); ++i) {
    const auto field = [&](int64_t k) { return T(boxes.get({image, i, k})); };
    const T a = field(0), b = field(1), c = field(2), d = field(3);
    std::array<T, 4> corners = {a, b, c, d};
    if (format == BoxFormat::Xywh) corners = {a, b, a + c, b + d};
    if (format == BoxFormat::Cxcywh) corners = {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
    result.push_back({tame(corners[0]), tame(corners[1]), tame(corners[2]), tame(corners[3]),
                      std::isfinite(a) && std::isfinite(b) && std::isfinite(c) && std::isfinite(d)});
  }
  return result;
}

template <class T>
T naive_intersection(const NaiveBox<T>& a, const NaiveBox<T>& b) {
  return std::max<T>(std::min(a.x2, b.x2) - std::max(a.x1, b.x1), 0) *
         std::max<T>(std::min(a.y2, b.y2) - std::max(a.y1, b.y1), 0);
}

template <class T>
T naive_union(const NaiveBox<T>& a, const NaiveBox<T>& b) {
  return a.width() * a.height() + b.width() * b.height() - naive_intersection(a, b);
}

template <class T>
T naive_iou(const NaiveBox<T>& a, const NaiveBox<T>& b) {
  if (!a.is_finite || !b.is_finite) return 0;
  const T intersection = naive_intersection(a, b);
  return intersection == 0 ? 0 : intersection / std::max(naive_union(a, b), std::numeric_limits<T>::min());
}

constexpr double kEps = 1e-7;

template <class T>
T naive_variant(const NaiveBox<T>& a, const NaiveBox<T>& b, IouKind kind) {
  const T iou = naive_iou(a, b);
  if (kind == IouKind::Plain) return iou;
  if (!a.is_finite || !b.is_finite) return -1;

  const T width = std::max({a.x1, a.x2, b.x1, b.x2}) - std::min({a.x1, a.x2, b.x1, b.x2});
  const T height = std::max({a.y1, a.y2, b.y1, b.y2}) - std::min({a.y1, a.y2, b.y1, b.y2});
  if (kind == IouKind::Generalized) {
    const T hull = width * height, tiny = std::numeric_limits<T>::min();
    return iou - std::clamp<T>((hull - naive_union(a, b)) / std::max(hull, tiny), 0, 1);
  }

  const T dx = (a.x1 + a.x2) / 2 - (b.x1 + b.x2) / 2, dy = (a.y1 + a.y2) / 2 - (b.y1 + b.y2) / 2;
  const T distance_iou = iou - (dx * dx + dy * dy) / std::max<T>(width * width + height * height, kEps);
  if (kind == IouKind::Distance) return distance_iou;

  const T turn = (std::atan2(a.width(), a.height()) - std::atan2(b.width(), b.height())) * T(2 / M_PI);
  const T mismatch = turn * turn;
  return distance_iou - mismatch * mismatch / std::max<T>(1 - iou + mismatch, kEps);
}

}  // namespace pydet::test
