#include <optional>

#include "boxes.h"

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
std::vector<Candidate> naive_nms(const Inputs& inputs, const Nms& problem, int64_t image) {
  const auto boxes = naive_boxes<T>(inputs.boxes, image);
  std::vector<Candidate> kept;
  for (const Candidate& next : ranked_candidates(inputs, problem, image)) {
    if (int64_t(kept.size()) == problem.max_det) break;
    const auto suppresses = [&](const Candidate& other) {
      return other.label == next.label &&
             naive_iou(boxes[other.box], boxes[next.box]) > T(problem.iou_threshold);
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
  const Nms problem{inputs.boxes.view(),
                    inputs.scores.view(),
                    inputs.labels ? inputs.labels->view() : View{},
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

}  // namespace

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
