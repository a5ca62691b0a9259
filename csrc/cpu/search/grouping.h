// Hierarchical grouping: the two most similar neighbours merge, again and again, until one region is left.
#pragma once

#include <queue>
#include <tuple>

#include "cpu/search/similarity.h"

namespace pydet::search {

// Nodes are numbered as they are made. Each measures its neighbours once, when it is made, and has only its
// best pair in the queue. So a merge touches no other node, and memory stays linear in the segments.
class Grouping {
 public:
  Grouping(std::vector<Region> segments, const std::vector<std::vector<int32_t>>& neighbours,
           const Similarity& similarity)
      : regions_(std::move(segments)), similarity_(similarity) {
    const int count = int(regions_.size());
    for (int id = 0; id < count; ++id) nodes_.push_back({id, id, {}});
    for (int id = 0; id < count; ++id) link(id, neighbours[id]);
  }

  // The box of every region, in the order of making: the segments first, and the whole image last.
  std::vector<Box> run() && {
    std::vector<Box> boxes;
    for (const Region& segment : regions_) boxes.push_back(segment.box);
    while (!queue_.empty()) {
      const auto [_, a, b] = queue_.top();
      queue_.pop();
      if (is_merged(a)) continue;
      if (is_merged(b)) {
        offer_best_pair(a);
      } else {
        boxes.push_back(region(merge(a, b)).box);
      }
    }
    return boxes;
  }

 private:
  struct Link {
    int32_t node;
    float similarity;
  };

  struct Node {
    int32_t place;      // in regions_; a union takes over that of one part
    int32_t successor;  // itself, or a later node that holds it
    std::vector<Link> links;
    int32_t seen_by = -1;
  };

  Region& region(int id) { return regions_[nodes_[id].place]; }
  bool is_merged(int id) const { return nodes_[id].successor != id; }

  int current(int id) {
    while (is_merged(id)) id = nodes_[id].successor = nodes_[nodes_[id].successor].successor;
    return id;
  }

  int merge(int a, int b) {
    const int id = int(nodes_.size());
    absorb(region(a), region(b));
    nodes_.push_back({nodes_[a].place, id, {}, id});
    nodes_[a].successor = nodes_[b].successor = id;

    std::vector<int32_t> neighbours;
    for (const int part : {a, b}) {
      for (const Link& old : std::exchange(nodes_[part].links, {})) {
        const int other = current(old.node);
        if (std::exchange(nodes_[other].seen_by, id) != id) neighbours.push_back(other);
      }
    }
    link(id, neighbours);
    return id;
  }

  // A pair belongs to the later of its two nodes, so the earlier one need not measure it.
  void link(int id, const std::vector<int32_t>& neighbours) {
    std::vector<Link>& links = nodes_[id].links;
    links.reserve(neighbours.size());
    for (const int other : neighbours) {
      links.push_back({other, other < id ? similarity_(region(id), region(other)) : 0});
    }
    offer_best_pair(id);
  }

  void offer_best_pair(int id) {
    Pair best{0, id, -1};
    for (const Link& link : nodes_[id].links) {
      if (link.node < id && !is_merged(link.node)) best = std::max(best, {link.similarity, id, link.node});
    }
    if (std::get<2>(best) >= 0) queue_.push(best);
  }

  using Pair = std::tuple<float, int32_t, int32_t>;  // similarity and nodes; later nodes win a tie

  std::vector<Region> regions_;
  Similarity similarity_;
  std::vector<Node> nodes_;
  std::priority_queue<Pair> queue_;
};

}  // namespace pydet::search
