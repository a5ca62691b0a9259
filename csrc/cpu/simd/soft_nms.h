// Soft NMS: take the best candidate left in a group, lower the scores of those that it overlaps, and repeat.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

// A group's candidates in index order. One that is taken or out has score 0.
template <class T>
class SoftGroup {
  using V = Vec<T>;

 public:
  SoftGroup(const SoftNms& problem, Group group)
      : decay_(problem),
        boxes_(blocks_for<T>(group.size)),
        scores_(blocks_for<T>(group.size) * kBlockSize<T>),
        indices_(group.size) {
    for (int64_t i = 0; i < group.size; ++i) {
      scores_[size_] = decay_.admit(problem.scores.read<T>(problem.scores.offset(0, group(i))));
      indices_[size_] = group(i);
      size_ += scores_[size_] > 0;
    }
    const auto index_of = [this](int64_t i) { return indices_[i]; };
    gather_boxes(problem.boxes, 0, BoxFormat::Xyxy, size_, index_of, boxes_.data());
    compact();
  }

  void run(T* result) {
    for (T best = living_ ? *std::max_element(scores_.data(), scores_.data() + size_) : 0; best > 0;) {
      const int64_t taken = first_with(best);
      const Box<T> box = box_at(boxes_.data(), taken);
      result[indices_[taken]] = best;
      scores_[taken] = 0;
      if (2 * --living_ < size_) compact();
      best = lower_around(box);
    }
  }

 private:
  int64_t first_with(T score) const {
    for (int64_t first = 0;; first += kBlockSize<T>) {
      if (unsigned equal = bits(load<V>(&scores_[first]) == V(score))) return first + pop_lane(equal);
    }
  }

  // Returns the best score that is left.
  T lower_around(const Box<T>& taken) {
    const BoxBlock<T> box = broadcast(taken);
    V best(T(0));
    for (int64_t block = 0; block < blocks_for<T>(size_); ++block) {
      T* const scores = &scores_[block * kBlockSize<T>];
      const V overlap = iou(box, boxes_[block]);
      for (unsigned hits = bits((overlap > V(decay_.least_iou)) & (load<V>(scores) > V(T(0)))); hits;) {
        const int lane = pop_lane(hits);
        scores[lane] = decay_.lower(scores[lane], overlap[lane]);
        living_ -= scores[lane] == 0;
      }
      best = maximum(best, load<V>(scores));
    }
    return largest_lane(best);
  }

  void compact() {
    living_ = 0;
    for (int64_t i = 0; i < size_; ++i) {
      if (scores_[i] == 0) continue;
      set_box(boxes_.data(), living_, box_at(boxes_.data(), i));
      scores_[living_] = scores_[i], indices_[living_++] = indices_[i];
    }
    size_ = living_;
    std::fill(scores_.data() + size_, scores_.data() + blocks_for<T>(size_) * kBlockSize<T>, T(0));
  }

  const ScoreDecay<T> decay_;
  Buffer<BoxBlock<T>> boxes_;
  Buffer<T> scores_;
  Buffer<int64_t> indices_;
  int64_t size_ = 0, living_ = 0;
};

void run(const SoftNms& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    T* const result = static_cast<T*>(problem.result);
    const int64_t size = problem.boxes.size[1];
    std::fill_n(result, size, T(0));
    const auto label_of = [&](int64_t box) { return problem.label_of(box); };
    for_each_group(size, label_of, threads, [&](Group group) { SoftGroup<T>(problem, group).run(result); });
  });
}

}  // namespace
}  // namespace pydet::cpu
