// The rules' formulas are checked against the twins in tests/ops. Here the search is: every point is tried.
#include "common/assignment.h"

#include <numeric>

#include "boxes.h"
#include "common/bipartite.h"

namespace pydet::test {
namespace {

template <class ClaimOf>
std::vector<Claim> best_of(int64_t begin, int64_t end, size_t count, ClaimOf claim_of) {
  std::vector<Claim> claims;
  for (int64_t point = begin; point < end; ++point) {
    if (const Claim claim = claim_of(point); claim != kNoClaim) claims.push_back(claim);
  }
  std::sort(claims.begin(), claims.end());
  claims.resize(std::min(count, claims.size()));
  return claims;
}

// An object's points, each with the priority by which it is contested.
template <class T>
std::vector<Claim> claims_of(const TaskAligned& rule, int64_t image, int object, const Box<T>& box) {
  std::vector<Claim> claims = best_of(0, rule.point_count, rule.topk, [&](int64_t point) {
    const T score = rule.score<T>(image, point, rule.label_of(image, object));
    const T alignment = rule.alignment(score, rule.predicted_overlap(image, point, box));
    return is_inside(rule.point<T>(point), rule.region_of(box)) ? make_claim(float(alignment), point)
                                                                : kNoClaim;
  });
  for (Claim& claim : claims)
    claim = make_claim(float(rule.predicted_overlap(image, index_of(claim), box)), index_of(claim));
  return claims;
}

template <class T>
std::vector<Claim> claims_of(const SimOta& rule, int64_t image, int object, const Box<T>& box) {
  const auto is_near_to = [&](int64_t point, const Box<T>& other) {
    return other.area > 0 && is_near(rule.point<T>(point), centre_of(other), rule.reach<T>(point));
  };
  double sum = 0;
  for (const Claim claim : best_of(0, rule.point_count, rule.topk, [&](int64_t point) {
         for (int other = 0; other < rule.objects_in(image); ++other) {
           if (is_near_to(point, rule.object<T>(image, other)))
             return make_claim(float(rule.predicted_iou(image, point, box)), point);
         }
         return kNoClaim;
       })) {
    sum += priority_of(claim);
  }
  return best_of(0, rule.point_count, rule.dynamic_k(sum), [&](int64_t point) {
    if (!is_near_to(point, box)) return kNoClaim;
    const double score = rule.score<double>(image, point, rule.label_of(image, object));
    return make_claim(
        rule.priority(rule.background_cost(image, point), score, rule.predicted_iou(image, point, box)),
        point);
  });
}

template <class T>
std::vector<Claim> claims_of(const Atss& rule, int64_t, int, const Box<T>& box) {
  std::vector<Claim> candidates, claims;
  double sum = 0, squares = 0;
  for (int level = 0; level < rule.levels; ++level) {
    for (const Claim claim :
         best_of(rule.level_starts[level], rule.level_starts[level + 1], rule.topk, [&](int64_t i) {
           return make_claim(-float(squared_distance(centre_of(rule.anchor<T>(i)), centre_of(box))), i);
         })) {
      candidates.push_back(make_claim(float(iou(box, rule.anchor<T>(index_of(claim)))), index_of(claim)));
      sum += priority_of(candidates.back());
    }
  }
  const int count = int(candidates.size());
  for (const Claim claim : candidates) squares += std::pow(priority_of(claim) - sum / count, 2);
  for (const Claim claim : candidates) {
    const bool inside = is_inside(centre_of(rule.anchor<T>(index_of(claim))), box);
    if (inside && priority_of(claim) >= rule.threshold(sum / count, squares, count)) claims.push_back(claim);
  }
  return claims;
}

template <class T>
std::vector<Claim> claims_of(const Fcos& rule, int64_t, int, const Box<T>& box) {
  return best_of(0, rule.point_count, rule.point_count, [&](int64_t point) {
    return rule.suits(point, box) ? make_claim(-float(box.area), point) : kNoClaim;
  });
}

template <class Rule>
void check_rule(Trial& trial, const char* name, const Rule& rule) {
  trial.solve(rule);
  with_precision(rule.is_double(), [&](auto real) {
    for (int64_t image = 0; image < rule.images(); ++image) {
      std::vector<Claim> held(rule.point_count, kNoClaim);
      for (int object = 0; object < rule.objects_in(image); ++object) {
        const auto box = rule.template object<decltype(real)>(image, object);
        if (!(box.area > 0)) continue;
        for (const Claim claim : claims_of(rule, image, object, box)) {
          held[index_of(claim)] = std::min(held[index_of(claim)], with_index(claim, object));
        }
      }
      for (int64_t i = 0; i < rule.point_count; ++i) {
        Trial::expect(name, {image, i}, double(rule.index[image * rule.point_count + i]), index_of(held[i]));
      }
    }
  });
}

}  // namespace

void check_assignment(Trial& trial) {
  const int64_t images = trial.pick({1, 3}), objects = trial.pick({0, 1, 5, 40}),
                classes = trial.pick({1, 4, 11});
  const int32_t size = trial.pick({1, 7, 8, 9, 64, 65, 130});
  Scene scene(trial, 20);
  const Tensor truth = scene.boxes(images, objects), boxes = scene.boxes(images, size),
               anchors = scene.boxes(1, size);
  Tensor labels = trial.input(DType::Int64, {images, objects}),
         scores = trial.input(trial.dtype(), {images, size, classes});
  Tensor points = trial.input(trial.dtype(), {size, 2}), strides = trial.input(trial.dtype(), {size});
  labels.fill([&] { return trial.below(classes); });
  scores.fill([&] { return trial.chance(0.1) ? trial.pick({0.0, 1.0, kNan, -1.0}) : trial.uniform(0, 1); });
  strides.fill([&] { return trial.pick({2.0, 8.0, kNan}); });
  points.for_each_index([&](Index at) { points.set(at, anchors.get({0, at[0], at[1]}) + 2); });

  const Tensor index(DType::Int64, {images, size}), quality(DType::Float64, {images, size});
  const Assignment assignment{truth.view(), View{}, size, index.view().as<int64_t>()};
  const int topk = trial.pick({1, 9, 40});
  const ByPrediction predicted{assignment,    labels.view(), points.view(),      boxes.view(),
                               scores.view(), topk,          quality.view().data};
  const ByAnchor anchored{assignment, anchors.view(), 2, {0, int32_t(trial.below(size + 1)), size}};
  check_rule(trial, "task-aligned",
             TaskAligned{predicted, Power(trial.pick({0.5, 1.0, 0.7})), Power(trial.pick({6.0, 0.0, 2.3})),
                         trial.chance(0.3), trial.pick({0.0, 9.0})});
  check_rule(trial, "simota", SimOta{predicted, strides.view(), 1.5, 3});
  check_rule(trial, "atss", Atss{anchored, topk});
  check_rule(trial, "fcos", Fcos{anchored, 1.5});
}

// Against every permutation, with a forbidden pair as dear as no pair.
void check_linear_assignment(Trial& trial) {
  constexpr double kUnpaired = 1000;
  const int64_t rows = trial.below(7), columns = 1 + trial.below(6), images = trial.pick({1, 3});
  Tensor cost = trial.input(trial.dtype(), {images, rows, columns});
  const double forbidden = trial.pick({0.0, 0.6});
  cost.fill(
      [&] { return trial.chance(forbidden) ? trial.pick({kNan, kInf, -kInf}) : double(trial.below(9) - 3); });
  const Tensor index(DType::Int64, {images, columns});
  trial.solve(LinearAssignment{cost.view(), View{}, index.view().as<int64_t>()});

  for (int64_t image = 0; image < images; ++image) {
    const auto total = [&](const std::vector<int64_t>& row_of) {
      double sum = 0;
      for (int64_t j = 0; j < columns; ++j) {
        const double value = row_of[j] >= 0 && row_of[j] < rows ? cost.get({image, row_of[j], j}) : kInf;
        sum += std::isfinite(value) ? value : kUnpaired;
      }
      return sum;
    };
    std::vector<int64_t> order(std::max(rows, columns)), found(columns);
    std::iota(order.begin(), order.end(), 0);
    double least = total(order);
    while (std::next_permutation(order.begin(), order.end())) least = std::min(least, total(order));
    for (int64_t j = 0; j < columns; ++j) found[j] = int64_t(index.get({image, j}));
    Trial::expect("total cost", {image}, total(found), least);
  }
}

}  // namespace pydet::test
