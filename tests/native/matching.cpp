#include "common/matching.h"
#include "boxes.h"

namespace pydet::test {
namespace {

template <class T>
std::vector<int64_t> naive_matches(const std::vector<NaiveBox<T>>& truth,
                                   const std::vector<NaiveBox<T>>& anchors, const Match& problem) {
  std::vector<T> peak(truth.size(), 0);
  for (size_t object = 0; object < truth.size(); ++object) {
    for (const auto& anchor : anchors)
      peak[object] = std::max(peak[object], naive_iou(truth[object], anchor));
  }

  std::vector<int64_t> matches;
  for (const auto& anchor : anchors) {
    int64_t best = -1;
    T best_iou = -1;
    bool is_a_peak = false;
    for (size_t object = 0; object < truth.size(); ++object) {
      const T iou = naive_iou(truth[object], anchor);
      if (iou > best_iou) best = object, best_iou = iou;
      is_a_peak |= iou > 0 && iou == peak[object];
    }
    const bool promoted = problem.allow_low_quality_matches && is_a_peak;
    const bool matched = promoted || best_iou >= T(problem.high_threshold);
    matches.push_back(matched ? best : best_iou >= T(problem.low_threshold) ? -2 : -1);
  }
  return matches;
}

}  // namespace

void check_matching(Trial& trial) {
  const bool threaded = trial.chance(0.05);
  const int64_t images = threaded ? 1 : trial.pick({1, 1, 4});
  const int64_t objects = threaded ? 9 : trial.below(19);
  const int64_t size = threaded ? 16001 : trial.pick({0, 1, 3, 7, 8, 9, 127, 128, 129, 300, 1027});
  Scene scene(trial, trial.pick({20.0, 300.0}));
  const Tensor truth = scene.boxes(images, objects), anchors = scene.boxes(images, size);
  Tensor counts = trial.input(DType::Int64, {images});
  const bool has_counts = !threaded && trial.chance(0.5);
  counts.fill([&] { return has_counts ? trial.below(objects + 1) : objects; });

  const double high = trial.pick({0.0, 0.25, 0.5, 0.7, 1.0}), low = high * trial.pick({0.0, 0.5, 1.0});
  const Tensor result(DType::Int64, {images, size});
  const Match problem{truth.view(), anchors.view(),    has_counts ? counts.view() : View{}, high,
                      low,          trial.chance(0.7), result.view().as<int64_t>()};
  trial.solve(problem);

  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    for (int64_t image = 0; image < images; ++image) {
      auto present = naive_boxes<T>(truth, image);
      present.resize(size_t(counts.get({image})));
      const std::vector<int64_t> expected = naive_matches(present, naive_boxes<T>(anchors, image), problem);
      for (int64_t i = 0; i < size; ++i)
        Trial::expect("match", {image, i}, result.get({image, i}), expected[i]);
    }
  });
}

}  // namespace pydet::test
