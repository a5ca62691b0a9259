// NMS of a batch: rank each image's candidates, split them by label, and suppress within each group.
#pragma once

#include "cpu/simd/nms_candidates.h"
#include "cpu/simd/nms_greedy.h"
#include "cpu/simd/nms_isolated.h"
#include "cpu/simd/nms_leaders.h"

namespace pydet::cpu {
namespace {

// Keeps the boxes without a rival, moves the others to the front, and returns how many of those there are.
template <class T>
int64_t keep_isolated(BoxBlock<T>* boxes, uint32_t* ranks, int64_t size, SuppressionRule<T> rule,
                      uint8_t* kept) {
  constexpr int64_t kLeastWorthSorting = 128;
  if (size < kLeastWorthSorting || !looks_sparse(boxes, size)) return size;
  const Buffer<uint8_t> has_rival(size);
  if (!find_rivals(boxes, size, rule, has_rival.data())) return size;
  int64_t left = 0;
  for (int64_t i = 0; i < size; ++i) {
    kept[ranks[i]] = !has_rival[i];
    if (has_rival[i]) set_box(boxes, left, box_at(boxes, i)), ranks[left++] = ranks[i];
  }
  return left;
}

// `ranks` lists one group in rising order, and is used up.
template <template <class> class Shape, class T>
void suppress_group(const Nms& problem, int64_t image, const uint32_t* order, uint32_t* ranks, int64_t size,
                    Shape<Vec<T>>* boxes, Verdicts verdicts) {
  verdicts.ranks = ranks;
  if (size == 1) return verdicts.keep(0);
  const auto box_of = [&](int64_t i) { return problem.box_of(order[ranks[i]]); };
  gather_boxes(problem.boxes, image, problem.format, size, box_of, boxes);
  const SuppressionRule<T> rule(problem);
  if constexpr (std::is_same_v<Shape<T>, Box<T>>)
    size = keep_isolated(boxes, ranks, size, rule, verdicts.kept);
  suppress_greedily(boxes, size, rule, problem.max_det, verdicts);
}

template <template <class> class Shape, class T>
void suppress_ranked(const Nms& problem, int64_t image, const uint32_t* order, int64_t size,
                     Verdicts verdicts) {
  SmallBuffer<uint32_t> ranks;
  SmallBuffer<Shape<Vec<T>>> boxes;
  const auto suppress = [&](int64_t members, auto rank_of) {
    ranks.reserve(members), boxes.reserve(blocks_for<T>(members));
    for (int64_t i = 0; i < members; ++i) ranks[i] = uint32_t(rank_of(i));
    suppress_group<Shape, T>(problem, image, order, ranks.data(), members, boxes.data(), verdicts);
  };
  if (!problem.has_classes()) return suppress(size, [](int64_t i) { return i; });
  const auto label_of = [&](int64_t rank) { return problem.label_of(image, order[rank]); };
  for_each_group(size, label_of, Threads{}, [&](Group group) { suppress(group.size, group); });
}

// Replaces candidates in index order with their survivors in rank order, and returns how many those are.
template <class Item>
int64_t keep_survivors(const Nms& problem, int64_t image, Item* items, int64_t size) {
  SmallBuffer<Item> spare(size);
  const Item* const ranked = radix_sort(items, spare.data(), size);
  SmallBuffer<uint32_t> order(size);
  std::transform(ranked, ranked + size, order.data(), [](const Item& item) { return item.index; });
  SmallBuffer<uint8_t> kept(size);
  std::fill_n(kept.data(), size, 0);
  const Buffer<uint32_t> suppressors(problem.owner ? size : 0);
  with_precision(problem.boxes.is_double(), [&](auto real) {
    using T = decltype(real);
    const auto suppress =
        problem.format == BoxFormat::Cxcywhr ? suppress_ranked<RotatedBox, T> : suppress_ranked<Box, T>;
    suppress(problem, image, order.data(), size, Verdicts{kept.data(), suppressors.data(), nullptr});
  });
  // Owners are boxes for now, since their places in the result are not known yet.
  for (int64_t rank = 0; problem.owner && rank < size; ++rank)
    problem.owner[order[rank]] = order[kept[rank] ? rank : suppressors[rank]];

  int64_t count = 0;
  for (int64_t rank = 0; rank < size; ++rank) {
    items[count] = ranked[rank];
    count += kept[rank];
  }
  return count;
}

// The same on several threads. Each takes a share of the labels from the sort onwards, so they share no
// memory.
template <class Item>
int64_t keep_survivors(const Nms& problem, int64_t image, Item* items, int64_t size, const Threads& threads) {
  const int64_t parts = problem.has_classes() ? minimum<int64_t>(size / 2048, minimum(threads.count, 16)) : 1;
  if (parts <= 1) return keep_survivors(problem, image, items, size);

  const auto label_of = [problem, image, items](int64_t i) {
    return problem.label_of(image, items[i].index);
  };
  const LabelShares shares(size, label_of, parts);
  std::vector<Buffer<Item>> lists(parts);
  std::vector<int64_t> counts(parts);
  threads.parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      Item* const mine = lists[part].reserve(size);
      int64_t count = 0;
      for (int64_t i = 0; i < size; ++i) {
        mine[count] = items[i];
        count += shares.part_of(label_of(i)) == part;
      }
      counts[part] = keep_survivors(problem, image, mine, count);
    }
  });

  // Merged in pairs, into the first list.
  for (int64_t gap = 1; gap < parts; gap *= 2) {
    for (int64_t part = 0; part + gap < parts; part += 2 * gap) {
      merge_into(lists[part].data(), counts[part], lists[part + gap].data(), counts[part + gap]);
      counts[part] += counts[part + gap];
    }
  }
  std::copy_n(lists[0].data(), counts[0], items);
  return counts[0];
}

// Writes the survivors' candidate numbers to `out`, and returns how many there are.
template <class Score>
int64_t suppress_image(const Nms& problem, int64_t image, int64_t* out, const Threads& threads) {
  if (problem.candidates() == 0 || problem.max_det == 0) return 0;
  Candidates<Score> candidates(problem, image);
  // The best few candidates usually yield max_det survivors. If they do not, start again with more.
  for (int64_t wanted = 2 * minimum(problem.max_det, problem.candidates()) + 128;; wanted *= 4) {
    const bool complete = candidates.take_best(wanted);
    Leaders leaders{0, candidates.size()};
    if constexpr (sizeof(Score) == 4) {
      if (LeaderSearch::suits(problem, candidates.size()))
        leaders = LeaderSearch(problem, image, candidates.data(), candidates.size()).run();
    }
    const int64_t others =
        leaders.open ? keep_survivors(problem, image, candidates.data() + leaders.kept, leaders.open, threads)
                     : 0;
    const int64_t count = minimum(leaders.kept + others, problem.max_det);
    if (!complete && count < problem.max_det) continue;
    for (int64_t i = 0; i < count; ++i) out[i] = candidates.data()[i].index;
    return count;
  }
}

void renumber_owners(const Nms& problem) {
  const Buffer<uint32_t> place_of(problem.candidates());
  for (int64_t place = 0; place < *problem.count; ++place) place_of[problem.index[place]] = uint32_t(place);
  for (int64_t box = 0; box < problem.candidates(); ++box) problem.owner[box] = place_of[problem.owner[box]];
}

void run(const Nms& problem, const Threads& threads) {
  const auto suppress = problem.scores.is_double() ? suppress_image<double> : suppress_image<float>;
  threads.for_each_job(problem.boxes.size[0], problem.candidates(), [&](int64_t image, const Threads& inner) {
    int64_t* const index = problem.index + image * problem.max_det;
    const int64_t count = problem.count[image] = suppress(problem, image, index, inner);
    if (problem.owner) renumber_owners(problem);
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
