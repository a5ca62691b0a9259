// Label assignment, object by object. Vectors rule out most points, and only the rest are ranked.
#pragma once

#include "cpu/simd/point_set.h"

namespace pydet::cpu {
namespace {

// The best claims that were offered, best first.
class Shortlist {
 public:
  void reset(int places) { claims_.reserve(places), places_ = places, size_ = 0; }

  PYDET_INLINE void offer(Claim claim) {
    if (is_full() && claim > last()) return;
    int place = is_full() ? size_ - 1 : size_++;
    for (; place > 0 && claim < claims_[place - 1]; --place) claims_[place] = claims_[place - 1];
    claims_[place] = claim;
  }

  PYDET_INLINE bool is_full() const { return size_ == places_; }
  PYDET_INLINE Claim last() const { return claims_[size_ - 1]; }
  const Claim* begin() const { return claims_.data(); }
  const Claim* end() const { return claims_.data() + size_; }

 private:
  Buffer<Claim> claims_;
  int places_ = 0, size_ = 0;
};

// Objects of one image may be on different threads. A minimum does not depend on their order.
PYDET_INLINE void stake(Claim& held, Claim claim) {
  Claim old = __atomic_load_n(&held, __ATOMIC_RELAXED);
  while (claim < old &&
         !__atomic_compare_exchange_n(&held, &old, claim, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

// Calls body(image, threads) with no point claimed yet.
template <class Body>
void for_each_unclaimed_image(const Assignment& problem, const Threads& threads, Body body) {
  threads.for_each_job(problem.images(), problem.point_count, [&](int64_t image, const Threads& inner) {
    std::fill_n(problem.claims_in(image), problem.point_count, kNoClaim);
    body(image, inner);
  });
}

// Calls body(object, its box, a shortlist to use) for the objects that have an area.
template <class T, class Body>
void for_each_object(const Assignment& problem, int64_t image, const Threads& threads, Body body) {
  threads.parallel_for(problem.objects_in(image), 32, [&](int64_t begin, int64_t end) {
    Shortlist best;
    for (int64_t object = begin; object < end; ++object) {
      if (const Box<T> box = problem.object<T>(image, object); box.area > 0) body(object, box, best);
    }
  });
}

// Turns the claims into indices, and calls visit(point, object) for each.
template <class Visit>
void settle(const Assignment& problem, int64_t image, Visit visit) {
  int64_t* const index = problem.index + image * problem.point_count;
  for (int64_t point = 0, end = problem.point_count; point < end; ++point) {
    if (Claim(index[point]) != kNoClaim) visit(point, index[point] = index_of(Claim(index[point])));
  }
}

void settle(const Assignment& problem, int64_t image) {
  settle(problem, image, [](int64_t, int64_t) {});
}

template <class T>
T* cleared_quality(const ByPrediction& problem, int64_t image) {
  T* const quality = static_cast<T*>(problem.quality) + image * problem.point_count;
  std::fill_n(quality, problem.point_count, T(0));
  return quality;
}

// scores[image, first + lane, label]. Spare lanes repeat the last.
template <class T>
PYDET_INLINE Vec<T> gather_column(const View& scores, int64_t image, int64_t first, int64_t label) {
  const int64_t origin = scores.offset(image, first, label), step = scores.stride[1],
                last = scores.size[1] - 1 - first;
  Vec<T> column(T(0));
  if (scores.dtype == DType::Float32 && last >= kBlockSize<T>) {
    PYDET_UNROLL
    for (int lane = 0; lane < kBlockSize<T>; ++lane)
      column.set(lane, scores.as<float>()[origin + lane * step]);
  } else {
    for (int64_t lane = 0; lane < kBlockSize<T>; ++lane)
      column.set(lane, scores.read<T>(origin + minimum(lane, last) * step));
  }
  return column;
}

// Reading the scores is what takes time. A block waits in a short queue while they are fetched, and as a
// score is at most 1, its IoUs alone often rule it out.
template <class T>
void list_best_aligned(const TaskAligned& problem, const PointSet<T>& points, const BoxBlock<T>* boxes,
                       int64_t image, int64_t label, const Box<T>& box, Shortlist& best) {
  using V = Vec<T>;
  struct Waiting {
    V overlap, bound;
    int64_t first;
    unsigned lanes;
  };
  constexpr uint64_t kQueue = 8;
  Waiting queue[kQueue];
  uint64_t queued = 0, taken = 0;
  const View scores = problem.scores;
  const int64_t bytes = scores.is_double() ? 8 : scores.dtype == DType::Float32 ? 4 : 2;
  V to_beat{T(-1)};

  const auto take = [&] {
    auto [overlap, bound, first, lanes] = queue[taken++ % kQueue];
    const V score = as_probability(gather_column<T>(scores, image, first, label));
    const V rough = bound * problem.alpha.upper_bound(score) + V(kTiny<float>);
    while (lanes &= bits(rough > to_beat)) {
      const int lane = pop_lane(lanes);
      const T exact = problem.by_ciou ? problem.overlap(box, box_at(boxes, first + lane)) : overlap[lane];
      best.offer(make_claim(float(problem.alignment(score[lane], exact)), first + lane));
      if (best.is_full()) to_beat = V(T(priority_of(best.last())));
    }
  };
  const BoxBlock<T> wide = broadcast(box);
  points.for_each_inside(problem.region_of(box), [&](int64_t block, unsigned lanes) {
    const V overlap = iou(wide, boxes[block]), bound = problem.beta.upper_bound(overlap) * V(T(1.001));
    if (!(lanes &= bits(bound + V(kTiny<float>) > to_beat))) return;
    const int64_t first = block * kBlockSize<T>, last = scores.size[1] - 1;
    for (int lane = 0; lane < kBlockSize<T>; ++lane) {
      __builtin_prefetch(scores.as<char>() +
                         bytes * scores.offset(image, minimum(first + lane, last), label));
    }
    if (queued - taken == kQueue) take();
    queue[queued++ % kQueue] = {overlap, bound, first, lanes};
  });
  while (taken < queued) take();
}

template <class T>
void assign_image(const TaskAligned& problem, const PointSet<T>& points, int64_t image,
                  const Threads& threads) {
  const int64_t size = problem.point_count;
  const Buffer<BoxBlock<T>> boxes(blocks_for<T>(size));
  read_boxes(problem.boxes, image, BoxFormat::Xyxy, 0, size, boxes.data());

  for_each_object<T>(problem, image, threads, [&](int64_t object, const Box<T>& box, Shortlist& best) {
    best.reset(problem.topk);
    list_best_aligned(problem, points, boxes.data(), image, problem.label_of(image, object), box, best);
    for (const Claim claim : best) {
      const T overlap = problem.overlap(box, box_at(boxes.data(), index_of(claim)));
      stake(problem.claims_in(image)[index_of(claim)], make_claim(float(overlap), object));
    }
  });

  struct Peaks {
    T alignment = 0, iou = 0;
  };
  std::vector<Peaks> peaks(problem.objects_in(image));
  T* const quality = cleared_quality<T>(problem, image);
  const Buffer<int32_t> assigned(size);
  int64_t count = 0;
  settle(problem, image, [&](int64_t point, int64_t object) {
    const T overlap = problem.overlap(problem.object<T>(image, object), box_at(boxes.data(), point));
    quality[point] =
        problem.alignment(problem.score<T>(image, point, problem.label_of(image, object)), overlap);
    peaks[object] = {maximum(peaks[object].alignment, quality[point]), maximum(peaks[object].iou, overlap)};
    assigned[count++] = int32_t(point);
  });
  for (int64_t i = 0; i < count; ++i) {
    const Peaks& peak = peaks[problem.index[image * size + assigned[i]]];
    quality[assigned[i]] = problem.normalised(quality[assigned[i]], peak.alignment, peak.iou);
  }
}

template <class S>
double background_cost(const SimOta& problem, int64_t image, int64_t point) {
  using V = Vec<double>;
  const View& scores = problem.scores;
  const S* const row = scores.as<S>() + scores.offset(image, point);
  const int64_t whole = scores.stride[2] == 1 ? scores.size[2] / kLanes<V> * kLanes<V> : 0;
  V product(1.0);
  double cost = 0;
  for (int64_t first = 0; first < whole; first += kLanes<V>) {
    product = product * problem.chance_of_absence(as_probability(load<V>(row + first)));
    if (!any(product < V(problem.kSmallProduct))) continue;
    for (int lane = 0; lane < kLanes<V>; ++lane) cost -= std::log(product[lane]);
    product = V(1.0);
  }
  double all = 1;
  for (int lane = 0; lane < kLanes<V>; ++lane) all *= product[lane];
  return cost + problem.background_cost(image, point, whole, all);
}

// The sum of the best IoUs of a box with `count` others.
template <class T>
double sum_of_best_ious(const Box<T>& box, const BoxBlock<T>* others, int64_t count, Shortlist& best) {
  const BoxBlock<T> wide = broadcast(box);
  Vec<T> to_beat{T(0)};
  for (int64_t first = 0; first < count; first += kBlockSize<T>) {
    const Vec<T> overlap = iou(wide, *others++);
    for (unsigned lanes = bits(overlap > to_beat); lanes; lanes &= bits(overlap > to_beat)) {
      const int lane = pop_lane(lanes);
      if (first + lane < count) best.offer(make_claim(float(overlap[lane]), first + lane));
      if (best.is_full()) to_beat = Vec<T>(T(priority_of(best.last())));
    }
  }
  double sum = 0;
  for (const Claim claim : best) sum += priority_of(claim);
  return sum;
}

template <class T>
void assign_image(const SimOta& problem, const PointSet<T>& points, int64_t image, const Threads& threads) {
  // The candidates are the points that are near any object. Only their predictions are read.
  std::vector<int32_t> place(problem.point_count, -1), candidates;
  for_each_object<T>(problem, image, Threads{}, [&](int64_t, const Box<T>& box, Shortlist&) {
    points.for_each_near(centre_of(box), [&](int64_t point) {
      if (place[point] < 0) place[point] = int32_t(candidates.size()), candidates.push_back(int32_t(point));
    });
  });
  const int64_t count = int64_t(candidates.size());
  const Buffer<BoxBlock<T>> boxes(blocks_for<T>(count));
  gather_boxes(
      problem.boxes, image, BoxFormat::Xyxy, count, [&](int64_t i) { return candidates[i]; }, boxes.data());
  const Buffer<double> background(count);
  threads.parallel_for(count, 512, [&](int64_t begin, int64_t end) {
    with_storage_type(problem.scores.dtype, [&](auto stored) {
      for (int64_t i = begin; i < end; ++i)
        background[i] = background_cost<decltype(stored)>(problem, image, candidates[i]);
    });
  });

  for_each_object<T>(problem, image, threads, [&](int64_t object, const Box<T>& box, Shortlist& best) {
    const int64_t label = problem.label_of(image, object);
    best.reset(problem.topk);
    best.reset(problem.dynamic_k(sum_of_best_ious(box, boxes.data(), count, best)));
    points.for_each_near(centre_of(box), [&](int64_t point) {
      const double score = problem.score<double>(image, point, label);
      const T overlap = iou(box, box_at(boxes.data(), place[point]));
      best.offer(make_claim(problem.priority(background[place[point]], score, overlap), point));
    });
    for (const Claim claim : best)
      stake(problem.claims_in(image)[index_of(claim)], with_index(claim, object));
  });

  T* const quality = cleared_quality<T>(problem, image);
  settle(problem, image, [&](int64_t point, int64_t object) {
    quality[point] = iou(problem.object<T>(image, object), box_at(boxes.data(), place[point]));
  });
}

template <class T>
void assign_image(const Atss& problem, const std::vector<PointSet<T>>& levels, int64_t image,
                  const Threads& threads) {
  for_each_object<T>(problem, image, threads, [&](int64_t object, const Box<T>& box, Shortlist& nearest) {
    std::vector<Claim> candidates;
    candidates.reserve(size_t(problem.levels) * problem.topk);
    for (int level = 0; level < problem.levels; ++level) {
      nearest.reset(problem.topk);
      levels[level].search_around(centre_of(box), [&](int64_t point, T distance) {
        nearest.offer(make_claim(-float(distance), point));
        // A distance that only rounds to the same float32 is a tie too.
        return nearest.is_full() ? T(-priority_of(nearest.last())) * T(1 + 0x1p-22) + kTiny<float>
                                 : kInfinity<T>;
      });
      for (const Claim claim : nearest) {
        const int anchor = problem.level_starts[level] + index_of(claim);
        candidates.push_back(make_claim(float(iou(box, problem.anchor<T>(anchor))), anchor));
      }
    }
    if (candidates.empty()) return;

    double mean = 0, squares = 0;
    for (const Claim claim : candidates) mean += priority_of(claim);
    mean /= double(candidates.size());
    for (const Claim claim : candidates) squares += (priority_of(claim) - mean) * (priority_of(claim) - mean);
    const float threshold = problem.threshold(mean, squares, int(candidates.size()));
    for (const Claim claim : candidates) {
      if (priority_of(claim) >= threshold && is_inside(centre_of(problem.anchor<T>(index_of(claim))), box)) {
        stake(problem.claims_in(image)[index_of(claim)], with_index(claim, object));
      }
    }
  });
  settle(problem, image);
}

template <class T>
void assign_image(const Fcos& problem, const PointSet<T>& points, int64_t image, const Threads& threads) {
  for_each_object<T>(problem, image, threads, [&](int64_t object, const Box<T>& box, Shortlist&) {
    points.for_each_near(centre_of(box), [&](int64_t point) {
      if (problem.suits(point, box))
        stake(problem.claims_in(image)[point], make_claim(-float(box.area), object));
    });
  });
  settle(problem, image);
}

template <class T>
PointSet<T> points_of(const TaskAligned& problem) {
  return {problem.point_count, [&](int64_t i) { return typename PointSet<T>::Site{problem.point<T>(i), 0}; }};
}

template <class T>
PointSet<T> points_of(const SimOta& problem) {
  return {problem.point_count,
          [&](int64_t i) { return typename PointSet<T>::Site{problem.point<T>(i), problem.reach<T>(i)}; }};
}

template <class T>
PointSet<T> points_of(const Fcos& problem) {
  return {problem.point_count, [&](int64_t i) {
            const Box<T> anchor = problem.anchor<T>(i);
            return typename PointSet<T>::Site{centre_of(anchor), problem.reach(anchor)};
          }};
}

template <class T>
std::vector<PointSet<T>> points_of(const Atss& problem) {
  std::vector<PointSet<T>> levels;
  for (int level = 0; level < problem.levels; ++level) {
    const int64_t first = problem.level_starts[level];
    levels.emplace_back(problem.level_starts[level + 1] - first, [&](int64_t i) {
      return typename PointSet<T>::Site{centre_of(problem.anchor<T>(first + i)), 0};
    });
  }
  return levels;
}

template <class Rule, class = std::enable_if_t<std::is_base_of_v<Assignment, Rule>>>
void run(const Rule& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) {
    const auto points = points_of<decltype(real)>(problem);
    for_each_unclaimed_image(problem, threads, [&](int64_t image, const Threads& inner) {
      assign_image(problem, points, image, inner);
    });
  });
}

}  // namespace
}  // namespace pydet::cpu
