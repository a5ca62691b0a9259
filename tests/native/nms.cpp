#include <optional>

#include "boxes.h"
#include "common/merging.h"
#include "common/suppression.h"

namespace pydet::test {
namespace {

struct Candidate {
  int64_t box, label;
  double score;
};

struct Inputs {
  Tensor boxes, scores;
  std::optional<Tensor> labels;
};

std::vector<Candidate> ranked_candidates(const Inputs& inputs, const Nms& problem, int64_t image) {
  std::vector<Candidate> candidates;
  for (int64_t box = 0; box < inputs.scores.size(1); ++box) {
    for (int64_t column = 0; column < inputs.scores.size(2); ++column) {
      const double score = inputs.scores.get({image, box, column});
      if (problem.has_score_threshold && !(score > problem.score_threshold)) continue;
      candidates.push_back({box, inputs.labels ? int64_t(inputs.labels->get({image, box})) : column, score});
    }
  }
  std::stable_sort(candidates.begin(), candidates.end(), [](const Candidate& a, const Candidate& b) {
    return a.score > b.score || (std::isnan(b.score) && !std::isnan(a.score));
  });
  return candidates;
}

template <class T>
T naive_overlap(const NaiveBox<T>& a, const NaiveBox<T>& b, OverlapKind kind) {
  if (kind == OverlapKind::Distance) return naive_variant(a, b, IouKind::Distance);
  if (kind == OverlapKind::Iou || !a.is_finite || !b.is_finite) return naive_iou(a, b);
  const T smaller = std::min(a.width() * a.height(), b.width() * b.height());
  return naive_intersection(a, b) / std::max(smaller, std::numeric_limits<T>::min());
}

template <class T>
std::vector<Candidate> naive_nms(const Inputs& inputs, const Nms& problem, int64_t image) {
  const auto boxes = naive_boxes<T>(inputs.boxes, image);
  std::vector<Candidate> kept;
  for (const Candidate& next : ranked_candidates(inputs, problem, image)) {
    if (int64_t(kept.size()) == problem.max_det) break;
    const auto suppresses = [&](const Candidate& other) {
      return other.label == next.label &&
             naive_overlap(boxes[other.box], boxes[next.box], problem.overlap) > T(problem.iou_threshold);
    };
    if (std::none_of(kept.begin(), kept.end(), suppresses)) kept.push_back(next);
  }
  return kept;
}

Inputs make_inputs(Trial& trial, int64_t images, int64_t boxes, int64_t classes, double extent) {
  Inputs inputs{Scene(trial, extent).boxes(images, boxes),
                trial.input(trial.dtype(), {images, boxes, classes}), std::nullopt};
  const double odd_share = trial.pick({0.0, 0.1, 1.0});
  inputs.scores.fill([&] {
    return trial.chance(odd_share) ? trial.pick({kNan, kInf, -kInf, 0.0, -0.0, 0.25, -1.0})
                                   : trial.uniform(0, 1);
  });
  if (classes == 1 && trial.chance(0.4)) {
    const int64_t groups = trial.pick({2, 90}), spacing = trial.pick<int64_t>({1, -1, int64_t{1} << 56});
    inputs.labels.emplace(trial.input(DType::Int64, {images, boxes}));
    inputs.labels->fill([&] { return (trial.below(groups) - 1) * spacing; });
  }
  return inputs;
}

void check(Trial& trial, const Inputs& inputs, int64_t padded_length) {
  const int64_t images = inputs.boxes.size(0);
  const bool padded = images != 1 || inputs.scores.size(2) != 1 || trial.chance(0.4);
  const int64_t max_det = padded ? padded_length : inputs.boxes.size(1);
  const Tensor index(DType::Int64, {images, max_det}), label(DType::Int64, {images, max_det});
  const Tensor count(DType::Int64, {images});
  const Nms problem{
      inputs.boxes.view(),
      inputs.scores.view(),
      inputs.labels ? inputs.labels->view() : View{},
      BoxFormat::Xyxy,
      trial.pick({OverlapKind::Iou, OverlapKind::Iou, OverlapKind::Distance, OverlapKind::Smaller}),
      trial.pick({0.0, 1e-6, 0.1, 0.3, 0.5, 0.5, 0.7, 0.99, 1.0}),
      padded && trial.chance(0.5),
      trial.pick({-kInf, 0.0, 0.25, 0.875}),
      max_det,
      index.view().as<int64_t>(),
      padded ? label.view().as<int64_t>() : nullptr,
      count.view().as<int64_t>()};
  trial.solve(problem);

  for (int64_t image = 0; image < images; ++image) {
    std::vector<Candidate> kept = problem.boxes.is_double() ? naive_nms<double>(inputs, problem, image)
                                                            : naive_nms<float>(inputs, problem, image);
    Trial::expect("count", {image}, count.get({image}), kept.size());
    if (padded) kept.resize(max_det, {-1, -1, 0});
    for (int64_t i = 0; i < int64_t(kept.size()); ++i) {
      Trial::expect("index", {image, i}, index.get({image, i}), kept[i].box);
      if (padded) Trial::expect("label", {image, i}, label.get({image, i}), kept[i].label);
    }
  }
}

template <class T>
void expect_soft_scores(const Inputs& inputs, const SoftNms& problem, const Tensor& found) {
  const auto boxes = naive_boxes<T>(inputs.boxes, 0);
  const auto label = [&](int64_t box) { return inputs.labels ? inputs.labels->get({0, box}) : 0; };
  const auto or_out = [&](T score) { return score > T(problem.score_threshold) ? score : T(0); };
  std::vector<T> left, expected(boxes.size());
  for (int64_t box = 0; box < found.size(0); ++box) left.push_back(or_out(T(inputs.scores.get({0, box}))));

  for (size_t turn = 0; turn < boxes.size(); ++turn) {
    const int64_t best = std::max_element(left.begin(), left.end()) - left.begin();
    if (left[best] == 0) break;
    std::swap(expected[best], left[best]);
    for (int64_t box = 0; box < found.size(0); ++box) {
      const T iou = label(box) == label(best) ? naive_iou(boxes[best], boxes[box]) : 0;
      const T linear = iou > T(problem.iou_threshold) ? 1 - iou : 1;
      left[box] =
          or_out(left[box] * (problem.gaussian ? exp_of_negative(-iou * iou / T(problem.sigma)) : linear));
    }
  }
  for (int64_t box = 0; box < found.size(0); ++box)
    Trial::expect("score", {box}, found.get({box}), expected[box]);
}

template <class T>
void expect_merged(const Inputs& inputs, const Nms& nms, const Merge& merge, const Tensor& merged) {
  const auto boxes = naive_boxes<T>(inputs.boxes, 0);
  std::vector<Candidate> waiting = ranked_candidates(inputs, nms, 0);
  int64_t place = 0;
  for (; !waiting.empty(); ++place) {
    const Candidate best = waiting[0];
    const auto others =
        std::stable_partition(waiting.begin() + 1, waiting.end(), [&](const Candidate& other) {
          return other.label == best.label &&
                 naive_overlap(boxes[best.box], boxes[other.box], nms.overlap) > T(nms.iou_threshold);
        });
    Trial::expect("index", {place}, nms.index[place], best.box);
    for (int64_t k = 0; k < 4; ++k) {
      double outermost = inputs.boxes.get({0, best.box, k}), sum = outermost, weights = 1;
      double largest = std::abs(sum);
      for (auto member = waiting.begin() + 1; member < others; ++member) {
        const double corner = inputs.boxes.get({0, member->box, k});
        const double weight = member->score > 0 ? std::fmin(member->score / best.score, 1) : 0;
        outermost = k < 2 ? std::min(outermost, corner) : std::max(outermost, corner);
        sum += weight * corner, weights += weight, largest = std::max(largest, std::abs(corner));
      }
      if (std::isnan(outermost) && std::isnan(merged.get({place, k}))) continue;
      const bool is_exact = !merge.weighted || weights == 1;
      Trial::expect("corner", {place, k}, merged.get({place, k}), merge.weighted ? sum / weights : outermost,
                    is_exact ? 0 : 1e-6 * largest);
    }
    for (auto member = waiting.begin(); member < others; ++member)
      Trial::expect("owner", {member->box}, nms.owner[member->box], place);
    waiting.erase(waiting.begin(), others);
  }
  Trial::expect("count", {}, *nms.count, place);
}

}  // namespace

void check_merging(Trial& trial) {
  const int64_t boxes = trial.chance(0.7) ? 1 + trial.below(35) : trial.pick({129, 1023});
  const Inputs inputs = make_inputs(trial, 1, boxes, 1, trial.pick({2.0, 200.0, 3e4}));
  const Tensor index(DType::Int64, {boxes}), owner(DType::Int32, {boxes});
  int64_t count = 0;
  Nms nms{};
  nms.boxes = inputs.boxes.view(), nms.scores = inputs.scores.view();
  if (inputs.labels) nms.labels = inputs.labels->view();
  nms.overlap = trial.pick({OverlapKind::Iou, OverlapKind::Distance, OverlapKind::Smaller});
  nms.iou_threshold = trial.pick({0.0, 0.3, 0.5, 1.0}), nms.max_det = boxes;
  nms.index = index.view().as<int64_t>(), nms.count = &count, nms.owner = owner.view().as<uint32_t>();
  trial.solve(nms);

  const Tensor merged(nms.boxes.is_double() ? DType::Float64 : DType::Float32, {count, 4});
  const Merge merge{nms.boxes, nms.scores, nms.index, nms.owner, trial.chance(0.5), merged.view()};
  trial.solve(merge);
  with_precision(nms.boxes.is_double(),
                 [&](auto real) { expect_merged<decltype(real)>(inputs, nms, merge, merged); });
}

void check_soft_nms(Trial& trial) {
  const int64_t boxes = trial.chance(0.8) ? trial.below(35) : trial.pick({63, 129, 513});
  const Inputs inputs = make_inputs(trial, 1, boxes, 1, trial.pick({2.0, 60.0}));
  SoftNms problem{inputs.boxes.view(),
                  inputs.scores.view(),
                  inputs.labels ? inputs.labels->view() : View{},
                  trial.chance(0.5),
                  trial.pick({0.1, 0.5}),
                  trial.pick({0.0, 0.3, 1.0}),
                  trial.pick({0.0, 0.001, 0.25}),
                  nullptr};
  const Tensor found(problem.is_double() ? DType::Float64 : DType::Float32, {boxes});
  problem.result = found.view().data;
  trial.solve(problem);
  with_precision(problem.is_double(),
                 [&](auto real) { expect_soft_scores<decltype(real)>(inputs, problem, found); });
}

void check_nms(Trial& trial) {
  const int64_t images = trial.pick({0, 1, 1, 1, 2, 5}), classes = trial.pick({0, 1, 1, 1, 1, 3, 17});
  const int64_t boxes = trial.chance(0.7) ? trial.below(35) : trial.pick({63, 129, 513});
  const Inputs inputs = make_inputs(trial, images, boxes, classes, trial.pick({2.0, 60.0}));
  check(trial, inputs, trial.pick({0, 1, 7, 20, 100}));
}

// With this many survivors in a group, the kernel turns to its spatial grid.
void check_nms_of_many(Trial& trial) {
  const int64_t boxes = trial.pick({514, 1023, 2049}), classes = trial.pick({1, 1, 1, 2});
  const Inputs inputs = make_inputs(trial, 1, boxes, classes, trial.pick({200.0, 1000.0, 3e4}));
  check(trial, inputs, trial.pick({513, 700, 2100}));
}

}  // namespace pydet::test
