// The loops that RoIAlign and RoIPool share. A block of channels of one image is copied into a slab in which
// each pixel's channels are adjacent, so the operators see one layout and one type, with channels in the
// vector lanes. Likewise a RoI's bins pass through a tile.
#pragma once

#include "cpu/simd/roi_footprint.h"
#include "cpu/simd/transfer.h"

namespace pydet::cpu {
namespace {

// The channels of one pixel or bin: kCount values of V, which is a vector or a scalar.
template <class V, int kCount>
struct Channels {
  using T = Element<V>;
  using Part = V;
  static constexpr int kParts = kCount, kWidth = kCount * kLanes<V>;

  V parts[kCount];
};

// Channels are taken four vectors at a time, then one vector at a time, then singly.
template <class T>
class ChannelBlocks {
  using Broad = Channels<Vec<T>, 4>;
  using Narrow = Channels<Vec<T>, 1>;

 public:
  explicit ChannelBlocks(int64_t channels)
      : broad_(channels / Broad::kWidth),
        narrow_(channels % Broad::kWidth / Narrow::kWidth),
        single_(channels % Narrow::kWidth) {}

  int64_t count() const { return broad_ + narrow_ + single_; }
  int64_t widest() const { return broad_ ? Broad::kWidth : narrow_ ? Narrow::kWidth : 1; }

  // Calls body(Channels, first channel).
  template <class Body>
  void visit(int64_t block, Body body) const {
    if (block < broad_) return body(Broad{}, block * Broad::kWidth);
    block -= broad_;
    if (block < narrow_) return body(Narrow{}, broad_ * Broad::kWidth + block * Narrow::kWidth);
    body(Channels<T, 1>{}, broad_ * Broad::kWidth + narrow_ * Narrow::kWidth + block - narrow_);
  }

 private:
  const int64_t broad_, narrow_, single_;
};

// Pixels or bins by channels, from (y, x) along a row.
template <class S>
PYDET_INLINE Matrix<S> row_of(const View& view, int64_t item, int64_t channel, int64_t y = 0, int64_t x = 0) {
  return {view.as<S>() + view.offset(item, channel, y, x), view.stride[3], view.stride[1]};
}

template <class S, class T>
void read_tile(const View& pooled, int64_t roi, int64_t channel, int64_t width, T* tile) {
  const bool flat = pooled.stride[2] == pooled.size[3] * pooled.stride[3];
  const int64_t rows = flat ? 1 : pooled.size[2],
                length = flat ? pooled.size[2] * pooled.size[3] : pooled.size[3];
  for (int64_t y = 0; y < rows; ++y) {
    copy_matrix<T>(row_of<S>(pooled, roi, channel, y), Matrix<T>{tile + y * length * width, width, 1}, length,
                   width);
  }
}

template <class S, class T>
void write_tile(T* tile, int64_t width, const View& pooled, int64_t roi, int64_t channel) {
  copy_matrix<T>(Matrix<T>{tile, width, 1}, row_of<S>(pooled, roi, channel), pooled.size[2] * pooled.size[3],
                 width);
}

// What one thread works with.
template <class S, class Operator>
class Workbench {
  using T = Wide<S>;

 public:
  using Plans = RoiPlans<typename Operator::Axis, typename Operator::Entry>;

  Workbench(const typename Operator::Problem& problem, const Plans& plans, const ChannelBlocks<T>& blocks)
      : map_(problem.map),
        pooled_(problem.pooled),
        plans_(plans),
        blocks_(blocks),
        operator_(problem),
        footprint_(map_.size[2], map_.size[3]),
        slab_(map_.size[2] * map_.size[3] * blocks.widest()),
        tile_(pooled_.size[2] * pooled_.size[3] * blocks.widest()) {}

  // Pools one block of channels for RoIs [begin, end) of an image.
  void forward(int64_t image, int64_t block, int64_t begin, int64_t end) {
    cover(begin, end);
    blocks_.visit(block, [&](auto channels, int64_t channel) {
      using C = decltype(channels);
      for (const Footprint::Run& run : footprint_.runs()) {
        copy_matrix<T>(row_of<S>(map_, image, channel, run.y, run.x), slab_at(run, C::kWidth), run.length,
                       C::kWidth);
      }
      for (int64_t position = begin; position < end; ++position) {
        const int64_t roi = plans_.row(position);
        operator_.pool(plans_.plan(position, scratch_), reinterpret_cast<const C*>(slab_.data()),
                       reinterpret_cast<C*>(tile_.data()), roi, channel);
        write_tile<S>(tile_.data(), C::kWidth, pooled_, roi, channel);
      }
    });
  }

  // Writes one block of channels of an image's gradient. RoIs are added in order, so sums repeat exactly.
  void backward(int64_t image, int64_t block) {
    const int64_t begin = plans_.first_of(image), end = plans_.first_of(image + 1);
    cover(begin, end);
    blocks_.visit(block, [&](auto channels, int64_t channel) {
      using C = decltype(channels);
      for (const Footprint::Run& run : footprint_.runs()) {
        std::fill_n(slab_at(run, C::kWidth).data, run.length * C::kWidth, T(0));
      }
      for (int64_t position = begin; position < end; ++position) {
        const int64_t roi = plans_.row(position);
        read_tile<S>(pooled_, roi, channel, C::kWidth, tile_.data());
        operator_.spread(plans_.plan(position, scratch_), reinterpret_cast<const C*>(tile_.data()),
                         reinterpret_cast<C*>(slab_.data()), roi, channel);
      }
      if (!footprint_.is_whole()) clear_map(image, channel, C::kWidth);
      for (const Footprint::Run& run : footprint_.runs()) {
        copy_matrix<T>(slab_at(run, C::kWidth), row_of<S>(map_, image, channel, run.y, run.x), run.length,
                       C::kWidth);
      }
    });
  }

 private:
  void cover(int64_t begin, int64_t end) {
    if (covered_ != std::pair(begin, end)) footprint_.cover(plans_, begin, end, scratch_);
    covered_ = {begin, end};
  }

  Matrix<T> slab_at(const Footprint::Run& run, int64_t width) const {
    return {slab_.data() + (run.y * map_.size[3] + run.x) * width, width, 1};
  }

  void clear_map(int64_t image, int64_t channel, int64_t width) const {
    const int64_t pixels = map_.size[2] * map_.size[3];
    const Matrix<S> block = row_of<S>(map_, image, channel);
    if (block.row_stride == 1) return void(std::fill_n(block.data, width * pixels, S{}));
    for (int64_t pixel = 0; pixel < pixels; ++pixel) std::fill_n(block.at(pixel, 0), width, S{});
  }

  const View &map_, &pooled_;
  const Plans& plans_;
  const ChannelBlocks<T>& blocks_;
  Operator operator_;
  Footprint footprint_;
  std::pair<int64_t, int64_t> covered_{-1, -1};
  Buffer<T> slab_, tile_;
  Buffer<typename Operator::Entry> scratch_;
};

PYDET_INLINE int64_t element_count(const View& view) {
  return view.size[0] * view.size[1] * view.size[2] * view.size[3];
}

constexpr int64_t kElementsPerTask = 1 << 15;

template <template <class> class Operator, class Problem>
void pool_rois(const Problem& problem, const Threads& threads) {
  if (element_count(problem.pooled) == 0) return;
  with_storage_type(problem.map.dtype, [&](auto stored) {
    using S = decltype(stored);
    using Bench = Workbench<S, Operator<Wide<S>>>;
    const typename Bench::Plans plans(problem, threads);
    const ChannelBlocks<Wide<S>> blocks(problem.map.size[1]);
    // Tasks are numbered by image, then block, then RoI, so that a thread seldom shares a slab's worth.
    const int64_t tasks = plans.size() * blocks.count();
    const int64_t grain =
        kElementsPerTask / (problem.pooled.size[2] * problem.pooled.size[3] * blocks.widest());
    threads.parallel_for(tasks, grain, [&](int64_t task, int64_t last_task) {
      Bench bench(problem, plans, blocks);
      for (int64_t image = 0; task < last_task;) {
        while (plans.first_of(image + 1) * blocks.count() <= task) ++image;
        const int64_t first = plans.first_of(image), rois = plans.first_of(image + 1) - first;
        const int64_t within = task - first * blocks.count(), begin = within % rois;
        const int64_t count = minimum(rois - begin, last_task - task);
        bench.forward(image, within / rois, first + begin, first + begin + count);
        task += count;
      }
    });
  });
}

template <template <class> class Operator, class Problem>
void spread_gradients(const Problem& problem, const Threads& threads) {
  if (element_count(problem.map) == 0) return;
  with_storage_type(problem.map.dtype, [&](auto stored) {
    using S = decltype(stored);
    using Bench = Workbench<S, Operator<Wide<S>>>;
    const typename Bench::Plans plans(problem, threads);
    const ChannelBlocks<Wide<S>> blocks(problem.map.size[1]);
    const int64_t tasks = problem.map.size[0] * blocks.count();
    const int64_t grain =
        kElementsPerTask / ((element_count(problem.pooled) + element_count(problem.map)) / tasks);
    threads.parallel_for(tasks, grain, [&](int64_t begin, int64_t end) {
      Bench bench(problem, plans, blocks);
      for (int64_t task = begin; task < end; ++task)
        bench.backward(task / blocks.count(), task % blocks.count());
    });
  });
}

}  // namespace
}  // namespace pydet::cpu
