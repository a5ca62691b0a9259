// A tree over boxes whose scores only fall. It finds the best box, and those near another, in logarithmic
// time.
//
// A leaf is a vector of neighbouring boxes. An inner node has a lane for each child, with the child's bounds
// and its best box. Nodes are numbered as in a heap. The tree only chooses which boxes to look at, so its
// shape changes no result.
#pragma once

#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

template <class T>
struct ScoredBox {
  Box<T> box;  // with a positive area
  T score;     // positive
  uint32_t index;
};

// Sorting by this brings together boxes of one size class that are close, along a Z-order curve. The centre
// is taken by its floating-point bits, which needs no scale, so that outliers do no harm.
template <class T>
PYDET_INLINE uint64_t neighbourhood_key(const Box<T>& box) {
  const auto every_other_bit = [](T low, T high) {
    uint64_t spread = rank_key(float(clamp(low + high, T(-0x1p100), T(0x1p100)))) >> 2;
    spread = (spread | spread << 16) & 0x0000ffff0000ffff;
    spread = (spread | spread << 8) & 0x00ff00ff00ff00ff;
    spread = (spread | spread << 4) & 0x0f0f0f0f0f0f0f0f;
    spread = (spread | spread << 2) & 0x3333333333333333;
    return (spread | spread << 1) & 0x5555555555555555;
  };
  const uint64_t size_class = bit_cast<uint64_t>(double(box.area)) >> 54;  // a factor of 4 in area each
  return size_class << 60 | every_other_bit(box.y1, box.y2) << 1 | every_other_bit(box.x1, box.x2);
}

template <class T>
class BoxTree {
  using V = Vec<T>;
  static constexpr int kFan = kBlockSize<T>;

 public:
  // There is at least one box, and their indices rise.
  BoxTree(const ScoredBox<T>* boxes, int64_t size)
      : inner_(ceil_div(blocks_for<T>(size) - 1, kFan - 1)),
        nodes_(inner_ + blocks_for<T>(size)),
        visited_(inner_ + blocks_for<T>(size)),
        place_(size) {
    Buffer<Ranked<uint64_t>> keys(2 * size);
    const bool is_small = size <= 4 * kFan;
    for (int64_t i = 0; i < size; ++i)
      keys[i] = {uint32_t(i), is_small ? 0 : neighbourhood_key(boxes[i].box)};
    const Ranked<uint64_t>* const sorted = radix_sort(keys.data(), keys.data() + size, size);

    const int64_t count = inner_ + blocks_for<T>(size);
    const V far(kLargestCoordinate<T>), zero(T(0));
    std::fill_n(nodes_.data(), count, Node{{far, far, zero - far, zero - far, zero}, zero, {}});
    for (int64_t place = 0; place < size; ++place) {
      const uint32_t i = sorted[place].index;
      Node& leaf = nodes_[inner_ + place / kFan];
      set_box(&leaf.boxes, place % kFan, boxes[i].box);
      leaf.set(place % kFan, {boxes[i].score, i});
      place_[i] = uint32_t(place);
    }
    for (int64_t node = count - 1; node > 0; --node) {
      const BoxBlock<T>& all = nodes_[node].boxes;
      set_box(&nodes_[(node - 1) / kFan].boxes, (node - 1) % kFan,
              Box<T>{smallest_lane(all.x1), smallest_lane(all.y1), largest_lane(all.x2), largest_lane(all.y2),
                     0});
      tell_parent(node);
    }
  }

  struct Best {
    T score;  // 0 if no box is left
    uint32_t box;
  };

  // The first of the boxes with the highest score.
  PYDET_INLINE Best best() const { return nodes_[0].best(); }

  // Takes a box out. Then lower(boxes, scores) gives new scores, 0 for out, to the leaves that it may
  // overlap.
  template <class Lower>
  PYDET_INLINE void take(uint32_t box, const BoxBlock<T>& taken, Lower lower) {
    Node* const nodes = nodes_.data();
    uint32_t* const visited = visited_.data();
    nodes[inner_ + place_[box] / kFan].set(place_[box] % kFan, {0, box});

    // Breadth first, so that the leaves come last, in one loop without branches.
    int64_t next = 0, end = 1;
    for (visited[0] = 0; next < end && visited[next] < inner_; ++next) {
      const Node& node = nodes[visited[next]];
      const uint32_t first_child = visited[next] * kFan + 1;
      for (unsigned near = bits(may_overlap(taken, node.boxes) & (node.scores > V(T(0)))); near;)
        visited[end++] = first_child + pop_lane(near);
    }
    for (; next < end; ++next) {
      Node& leaf = nodes[visited[next]];
      leaf.scores = lower(leaf.boxes, leaf.scores);
    }
    while (--end > 0) tell_parent(visited[end]);
  }

 private:
  struct Node {
    BoxBlock<T> boxes;
    V scores;
    uint32_t best_boxes[kFan];

    PYDET_INLINE void set(int lane, Best best) {
      // A blend, since a vector that is loaded soon after a store to one lane has to wait.
      Mask<T> lanes(0);
      for (int k = 0; k < kFan; ++k) lanes.set(k, k);
      scores = select(lanes == Mask<T>(lane), V(best.score), scores), best_boxes[lane] = best.box;
    }

    PYDET_INLINE Best best() const {
      const T score = largest_lane(scores);
      unsigned tied = bits(scores == V(score));
      uint32_t box = best_boxes[pop_lane(tied)];
      for (tied = score > 0 ? tied : 0; tied;) box = minimum(box, best_boxes[pop_lane(tied)]);
      return {score, box};
    }
  };

  PYDET_INLINE void tell_parent(uint32_t node) {
    nodes_[(node - 1) / kFan].set((node - 1) % kFan, nodes_[node].best());
  }

  const int64_t inner_;  // nodes, which come before the leaves
  Buffer<Node> nodes_;
  Buffer<uint32_t> visited_;
  Buffer<uint32_t> place_;  // of each box among the leaves' lanes
};

}  // namespace
}  // namespace pydet::cpu
