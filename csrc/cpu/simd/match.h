// Anchor matching without the IoU matrix. Neighbouring anchors lie close together, so most objects miss
// the box around a tile of them and are skipped.
#pragma once

#include "common/matching.h"
#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

template <class T>
class ImageMatcher {
  using V = Vec<T>;
  using Indices = Mask<T>;
  static constexpr int64_t kTile = 128;
  static constexpr int64_t kTileBlocks = kTile / kBlockSize<T>;

  // An object's highest IoU, and the first and last tile in which an anchor reaches it.
  struct Peak {
    T iou = 0;
    int64_t first_tile = 0, last_tile = -1;

    void merge(const Peak& other) {
      if (other.iou > iou) {
        *this = other;
      } else if (other.iou == iou && iou > 0) {
        first_tile = minimum(first_tile, other.first_tile), last_tile = maximum(last_tile, other.last_tile);
      }
    }
  };

 public:
  ImageMatcher(const Match& problem, int64_t image)
      : problem_(problem),
        image_(image),
        objects_(problem.objects_in(image)),
        anchors_(problem.anchors.size[1]),
        result_(problem.result + image * anchors_) {}

  void run(const Threads& threads) {
    if (objects_ == 0) return void(std::fill_n(result_, anchors_, kBelowLowThreshold));
    read_boxes(problem_.truth, image_, BoxFormat::Xyxy, 0, objects_, truth_.reserve(blocks_for<T>(objects_)));
    const int64_t tiles = ceil_div(anchors_, kTile);
    const bool promote = problem_.allow_low_quality_matches;
    if (promote) bounds_.reserve(tiles), peaks_.resize(objects_);

    // Tiles are dealt out in turn, since those of one pyramid level cost much more than another's.
    const int64_t workers = anchors_ * (objects_ + 8) < (1 << 18) ? 1 : threads.count;
    constexpr int64_t kTilesInATurn = 16;
    std::mutex merging;
    threads.parallel_for(workers, 1, [&](int64_t begin, int64_t end) {
      std::vector<Peak> peaks(peaks_.size());
      for (int64_t first = begin * kTilesInATurn; first < tiles; first += workers * kTilesInATurn) {
        const int64_t last = minimum(first + (end - begin) * kTilesInATurn, tiles);
        for (int64_t tile = first; tile < last; ++tile) match_tile(tile, promote ? peaks.data() : nullptr);
      }
      const std::lock_guard<std::mutex> lock(merging);
      for (size_t object = 0; object < peaks.size(); ++object) peaks_[object].merge(peaks[object]);
    });
    if (!promote) return;

    // An object whose peak reaches the high threshold has all its best anchors matched already.
    std::vector<int32_t> peaks_in_tile(tiles + 1);
    for (Peak& peak : peaks_) {
      if (peak.iou >= T(problem_.high_threshold)) peak = Peak{};
      ++peaks_in_tile[peak.first_tile], --peaks_in_tile[peak.last_tile + 1];
    }
    std::partial_sum(peaks_in_tile.begin(), peaks_in_tile.end(), peaks_in_tile.begin());
    threads.parallel_for(workers, 1, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < tiles; first += workers) {
        for (int64_t tile = first; tile < minimum(first + end - begin, tiles); ++tile) {
          if (peaks_in_tile[tile] > 0) promote_in_tile(tile);
        }
      }
    });
  }

 private:
  struct Tile {
    BoxBlock<T> anchors[kTileBlocks];
    int64_t size;
  };

  void read_tile(int64_t index, Tile& tile) const {
    tile.size = minimum(anchors_ - index * kTile, kTile);
    read_boxes(problem_.anchors, image_, BoxFormat::Xyxy, index * kTile, tile.size, tile.anchors);
    // Repeated blocks change no result, and loops of a fixed length keep their values in registers.
    std::fill(tile.anchors + blocks_for<T>(tile.size), tile.anchors + kTileBlocks, tile.anchors[0]);
  }

  static Box<T> bounds_of(const Tile& tile) {
    BoxBlock<T> all = tile.anchors[0];
    for (int64_t block = 1; block < kTileBlocks; ++block) {
      const BoxBlock<T>& anchors = tile.anchors[block];
      all.x1 = minimum(all.x1, anchors.x1), all.y1 = minimum(all.y1, anchors.y1);
      all.x2 = maximum(all.x2, anchors.x2), all.y2 = maximum(all.y2, anchors.y2);
    }
    return {smallest_lane(all.x1), smallest_lane(all.y1), largest_lane(all.x2), largest_lane(all.y2), 0};
  }

  // Calls visit(object) in rising order.
  template <class Visit>
  PYDET_INLINE void for_each_object_touching(const Box<T>& bounds, Visit visit) const {
    const BoxBlock<T> region = broadcast(bounds);
    for (int64_t first = 0; first < objects_; first += kBlockSize<T>) {
      for (unsigned hits = bits(may_overlap(truth_[first / kBlockSize<T>], region)); hits;) {
        const int64_t object = first + pop_lane(hits);
        if (object < objects_) visit(object);
      }
    }
  }

  void match_tile(int64_t index, Peak* peaks) {
    Tile tile;
    read_tile(index, tile);
    const Box<T> bounds = bounds_of(tile);
    if (peaks) bounds_[index] = bounds;

    V best_iou[kTileBlocks] = {};
    Indices best_object[kTileBlocks] = {};
    for_each_object_touching(bounds, [&](int64_t object) {
      const BoxBlock<T> box = broadcast(box_at(truth_.data(), object));
      const Indices id{IntegerOf<T>(object)};
      V peak(T(0));
      PYDET_UNROLL
      for (int64_t block = 0; block < kTileBlocks; ++block) {
        const V overlap = iou(box, tile.anchors[block]);
        best_object[block] = select(overlap > best_iou[block], id, best_object[block]);
        best_iou[block] = maximum(overlap, best_iou[block]);
        peak = maximum(overlap, peak);
      }
      if (peaks && bits(peak >= V(peaks[object].iou)))
        peaks[object].merge({largest_lane(peak), index, index});
    });

    const V high{T(problem_.high_threshold)}, low{T(problem_.low_threshold)};
    alignas(V) IntegerOf<T> matches[kTile];
    for (int64_t block = 0; block < kTileBlocks; ++block) {
      store(matches + block * kBlockSize<T>, match_of(best_iou[block], best_object[block], high, low));
    }
    int64_t* const result = result_ + index * kTile;
    for (int64_t i = 0, end = tile.size; i < end; ++i) result[i] = matches[i];
  }

  // Gives every unmatched anchor at which some object peaks to the anchor's own best object.
  void promote_in_tile(int64_t index) {
    Tile tile;
    tile.size = 0;
    for_each_object_touching(bounds_[index], [&](int64_t object) {
      const Peak& peak = peaks_[object];
      if (index < peak.first_tile || index > peak.last_tile) return;
      if (tile.size == 0) read_tile(index, tile);
      const BoxBlock<T> box = broadcast(box_at(truth_.data(), object));
      int64_t* const result = result_ + index * kTile;
      for (int64_t block = 0; block < kTileBlocks; ++block) {
        for (unsigned ties = bits(iou(box, tile.anchors[block]) == V(peak.iou)); ties;) {
          const int64_t i = block * kBlockSize<T> + pop_lane(ties);
          if (i < tile.size && result[i] < 0) result[i] = best_object_of(box_at(tile.anchors, i));
        }
      }
    });
  }

  int64_t best_object_of(const Box<T>& anchor) const {
    T best_iou = 0;
    int64_t best_object = 0;
    for_each_object_touching(anchor, [&](int64_t object) {
      const T overlap = iou(box_at(truth_.data(), object), anchor);
      if (overlap > best_iou) best_iou = overlap, best_object = object;
    });
    return best_object;
  }

  const Match& problem_;
  const int64_t image_, objects_, anchors_;
  int64_t* const result_;
  Buffer<BoxBlock<T>> truth_;
  Buffer<Box<T>> bounds_;  // of each tile
  std::vector<Peak> peaks_;
};

void run(const Match& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) {
    threads.for_each_job(problem.anchors.size[0], problem.anchors.size[1],
                         [&](int64_t image, const Threads& inner) {
                           ImageMatcher<decltype(real)>(problem, image).run(inner);
                         });
  });
}

}  // namespace
}  // namespace pydet::cpu
