// NMS of a batch: rank each image's candidates, split them by label, and suppress within each group.
#pragma once

#include "cpu/simd/nms_greedy.h"
#include "cpu/simd/nms_ranking.h"

namespace pydet::cpu {
namespace {

// Sets kept[rank] for the survivors among `size` ranks of one group, which rank_of lists in rising order.
template <template <class> class Shape, class T, class RankOf>
void suppress_group(const Nms& problem, int64_t image, const uint32_t* order, int64_t size, RankOf rank_of,
                    uint8_t* kept) {
  if (size == 1) return void(kept[rank_of(0)] = 1);
  const Buffer<Shape<Vec<T>>> boxes(blocks_for<T>(size));
  const auto box_of = [&](int64_t i) { return problem.box_of(order[rank_of(i)]); };
  gather_boxes(problem.boxes, image, problem.format, size, box_of, boxes.data());
  suppress_greedily(boxes.data(), size, SuppressionRule<T>{problem.overlap, T(problem.iou_threshold)},
                    problem.max_det, [&](int64_t i) { kept[rank_of(i)] = 1; });
}

template <template <class> class Shape, class T>
void suppress_ranked(const Nms& problem, int64_t image, const uint32_t* order, int64_t size, uint8_t* kept,
                     const Threads& threads) {
  std::fill_n(kept, size, 0);
  if (!problem.labels.data && problem.scores.size[2] == 1) {
    return suppress_group<Shape, T>(problem, image, order, size, [](int64_t i) { return i; }, kept);
  }
  const auto label_of = [&](int64_t rank) { return problem.label_of(image, order[rank]); };
  for_each_group(size, label_of, threads, [&](Group group) {
    suppress_group<Shape, T>(problem, image, order, group.size, group, kept);
  });
}

// Writes the survivors' candidate numbers to `out`, and returns how many there are.
template <class Score>
int64_t suppress_image(const Nms& problem, int64_t image, int64_t* out, const Threads& threads) {
  if (problem.candidates() == 0 || problem.max_det == 0) return 0;
  Ranking<Score> ranking(problem, image);
  Buffer<uint8_t> kept;
  // The best few candidates usually yield max_det survivors. If they do not, start again with more.
  for (int64_t wanted = 2 * minimum(problem.max_det, problem.candidates()) + 128;; wanted *= 4) {
    const bool complete = ranking.rank_best(wanted);
    const int64_t size = ranking.size();
    const uint32_t* const order = ranking.order();
    with_precision(problem.boxes.is_double(), [&](auto real) {
      using T = decltype(real);
      const auto suppress =
          problem.format == BoxFormat::Cxcywhr ? suppress_ranked<RotatedBox, T> : suppress_ranked<Box, T>;
      suppress(problem, image, order, size, kept.reserve(size), threads);
    });

    int64_t count = 0;
    for (int64_t rank = 0; rank < size && count < problem.max_det; ++rank) {
      out[count] = order[rank];
      count += kept[rank];
    }
    if (complete || count == problem.max_det) return count;
  }
}

void run(const Nms& problem, const Threads& threads) {
  const auto suppress = problem.scores.is_double() ? suppress_image<double> : suppress_image<float>;
  threads.for_each_job(problem.boxes.size[0], problem.candidates(), [&](int64_t image, const Threads& inner) {
    int64_t* const index = problem.index + image * problem.max_det;
    const int64_t count = problem.count[image] = suppress(problem, image, index, inner);
    if (!problem.label) return;
    int64_t* const label = problem.label + image * problem.max_det;
    for (int64_t i = 0; i < problem.max_det; ++i) {
      label[i] = i < count ? problem.label_of(image, uint32_t(index[i])) : -1;
      index[i] = i < count ? problem.box_of(uint32_t(index[i])) : -1;
    }
  });
}

}  // namespace
}  // namespace pydet::cpu
