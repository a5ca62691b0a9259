// NMS without sorting, for as long as that pays. The best candidate that is left is kept, and one pass
// strikes out its rivals and finds the next. A detector's candidates crowd around few objects, so few passes
// settle most of them.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/box_blocks.h"
#include "cpu/simd/exponential.h"

namespace pydet::cpu {
namespace {

struct Leaders {
  int64_t kept, open;  // The kept items come first, in rank order, and then the open ones, in index order.
};

class LeaderSearch {
  using Item = Ranked<uint32_t>;
  using Keys = Mask<float>;
  static constexpr int kWidth = kBlockSize<float>;
  static constexpr int32_t kSettled = std::numeric_limits<int32_t>::max();
  // Sorting and testing one candidate takes about as long as a pass over this many blocks.
  static constexpr int64_t kBlocksPerCandidate = 6;
  static constexpr int kPoorPassesInARow = 3;

 public:
  static bool suits(const Nms& problem, int64_t size) {
    const bool is_plain = !problem.has_classes() && !problem.owner && problem.overlap == OverlapKind::Iou;
    return is_plain && problem.format != BoxFormat::Cxcywhr && !problem.boxes.is_double() && size > 8 &&
           size <= 8192;
  }

  LeaderSearch(const Nms& problem, int64_t image, Item* items, int64_t size)
      : problem_(problem),
        items_(items),
        size_(size),
        blocks_(blocks_for<float>(size)),
        boxes_(blocks_),
        keys_(blocks_ * kWidth) {
    const auto box_of = [items](int64_t i) { return items[i].index; };
    gather_boxes(problem.boxes, image, problem.format, size, box_of, boxes_.data());
    // Signed, since most instruction sets compare only such. NaN's key moves down to make room.
    int32_t* const keys = keys_.data();
    for (int64_t i = 0; i < size; ++i) keys[i] = int32_t(minimum(items[i].key, ~0u - 1) ^ 1u << 31);
    std::fill(keys + size, keys + blocks_ * kWidth, kSettled);
  }

  Leaders run() {
    const Vec<float> threshold(float(problem_.iou_threshold));
    SmallBuffer<Item> leaders(size_);
    int64_t kept = 0, open = size_;
    int64_t best = pass(open, [](int64_t) { return Keys(0); });
    for (int poor = 0; open > 0 && kept < problem_.max_det && poor < kPoorPassesInARow;) {
      const int64_t before = open;
      leaders[kept++] = items_[best], keys_[best] = kSettled;
      const BoxBlock<float> leader = broadcast(box_at(boxes_.data(), best));
      best = pass(
          open, [&, boxes = boxes_.data()](int64_t block) { return iou(leader, boxes[block]) > threshold; });
      poor = kBlocksPerCandidate * (before - open - 1) < blocks_ ? poor + 1 : 0;
    }
    if (kept == problem_.max_det) open = 0;

    if (open > 0) {
      for (int64_t i = size_ - 1, to = i; i >= 0; --i) items_[to] = items_[i], to -= keys_[i] != kSettled;
      std::copy(items_ + size_ - open, items_ + size_, items_ + kept);
    }
    std::copy_n(leaders.data(), kept, items_);
    return {kept, open};
  }

 private:
  // Settles the candidates for which is_struck(block) holds, counts the others, and returns the best of
  // those.
  template <class IsStruck>
  PYDET_INLINE int64_t pass(int64_t& open, IsStruck is_struck) {
    const Keys settled(kSettled);
    Keys least = settled, where(0), here(0), count(0);
    int32_t* const keys = keys_.data();
    for (int64_t block = 0, end = blocks_; block < end; ++block, here = here + Keys(kWidth)) {
      const Keys key = select(is_struck(block), settled, load<Keys>(keys + block * kWidth));
      store(keys + block * kWidth, key);
      where = select(key < least, here, where), least = minimum(key, least);
      count = count - (key < settled);
    }
    open = sum_of_lanes(count);
    const Keys is_best = least == Keys(smallest_lane(least));
    return smallest_lane(select(is_best, where + lane_numbers<int32_t>(), settled));
  }

  const Nms& problem_;
  Item* const items_;
  const int64_t size_, blocks_;
  SmallBuffer<BoxBlock<float>> boxes_;
  SmallBuffer<int32_t> keys_;
};

}  // namespace
}  // namespace pydet::cpu
