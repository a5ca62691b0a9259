// The loops around the RoI operators. A block of channels of one image is copied into a slab in which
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

enum class Reading { FromSlab, InPlaceByVectors, InPlaceByScalars };

// A block is computed from channel `first` on. Its first `repeated` channels are written by another block.
struct ChannelRange {
  int64_t first, repeated;
};

// Channels are taken four vectors at a time, then one vector at a time, then in threes and singly. In a slab,
// a last vector may overlap the one before it. Without vectors, they are taken by the dozen.
template <class T>
class ChannelBlocks {
  using Broad = Channels<Vec<T>, 4>;
  using Narrow = Channels<Vec<T>, 1>;
  using Dozen = Channels<T, 12>;

 public:
  ChannelBlocks(int64_t channels, Reading reading) {
    const bool by_scalars = reading == Reading::InPlaceByScalars;
    int64_t first = 0;
    const auto take = [&](int width) {
      for (; first + width <= channels; first += width) blocks_.push_back({{first, 0}, width});
    };
    if (!by_scalars) take(Broad::kWidth), take(Narrow::kWidth);
    if (reading == Reading::FromSlab && first > 0 && channels - first > 1) {
      blocks_.push_back({{channels - Narrow::kWidth, first + Narrow::kWidth - channels}, Narrow::kWidth});
      return;
    }
    if (by_scalars) take(Dozen::kWidth);
    take(3), take(1);
  }

  int64_t count() const { return int64_t(blocks_.size()); }
  int64_t widest() const { return blocks_[0].width; }

  // Calls body(Channels, ChannelRange).
  template <bool kInPlace = false, class Body>
  void visit(int64_t number, Body body) const {
    const Block& block = blocks_[number];
    if (block.width == Broad::kWidth) return body(Broad{}, block.range);
    if (block.width == Narrow::kWidth) return body(Narrow{}, block.range);
    if constexpr (kInPlace) {
      if (block.width == Dozen::kWidth) return body(Dozen{}, block.range);
    }
    block.width == 3 ? body(Channels<T, 3>{}, block.range) : body(Channels<T, 1>{}, block.range);
  }

 private:
  struct Block {
    ChannelRange range;
    int width;
  };

  std::vector<Block> blocks_;
};

// A block of channels of one image, in a slab or in the map itself.
template <class C>
struct Pixels {
  using Part = typename C::Part;

  typename C::T* data;
  int64_t row_stride, column_stride, channel_stride;  // The last is 1 for vectors.

  PYDET_INLINE Part& at(int64_t y, int64_t x, int part) const {
    const int64_t step = std::is_arithmetic_v<Part> ? channel_stride : kLanes<Part>;
    return *reinterpret_cast<Part*>(data + y * row_stride + x * column_stride + part * step);
  }
};

// One RoI's bins in a block of channels. Its part of `pooled` is too short and far-flung for the processor
// to foresee, so the operators ask for a little of the one that is needed next with each bin.
template <class C>
struct Tile {
  C* bins;
  uintptr_t needed_next, bytes_per_bin;

  PYDET_INLINE void prefetch(int64_t bin) const {
    PYDET_UNROLL
    for (size_t line = 0; line < sizeof(C); line += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(needed_next + bin * bytes_per_bin + line), 0, 2);
    }
  }
};

// Pixels or bins by channels, from (y, x) along a row.
template <class S>
PYDET_INLINE Matrix<S> row_of(const View& view, int64_t item, int64_t channel, int64_t y = 0, int64_t x = 0) {
  return {view.as<S>() + view.offset(item, channel, y, x), view.stride[3], view.stride[1]};
}

// `to` is bins by channels.
template <class S, class T>
void read_bins(const View& pooled, int64_t roi, int64_t channel, int64_t channels, Matrix<T> to) {
  const int64_t rows = has_flat_planes(pooled) ? 1 : pooled.size[2], length = plane_size(pooled) / rows;
  for (int64_t y = 0; y < rows; ++y) {
    copy_matrix<T>(row_of<S>(pooled, roi, channel, y), to.from_row(y * length), length, channels);
  }
}

template <class S, class T>
void write_tile(T* tile, int64_t width, const View& pooled, int64_t roi, ChannelRange range) {
  copy_matrix<T>(Matrix<T>{tile + range.repeated, width, 1},
                 row_of<S>(pooled, roi, range.first + range.repeated), plane_size(pooled),
                 width - range.repeated);
}

constexpr int64_t kElementsPerTask = 1 << 15;

int64_t backward_grain(const RoiOperands& operands, int64_t tasks) {
  return kElementsPerTask / ((element_count(operands.pooled) + element_count(operands.map)) / tasks);
}

// For a result, which is either that or contiguous. A block of its channels is too scattered to clear alone.
bool is_channels_last(const View& result) { return result.stride[3] != 1; }

template <class S>
void clear(const View& result, const Threads& threads) {
  threads.parallel_for(element_count(result), 8 * kElementsPerTask, [&](int64_t begin, int64_t end) {
    std::fill(result.as<S>() + begin, result.as<S>() + end, S{});
  });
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
        tile_(pooled_.size[2] * pooled_.size[3] * blocks.widest()) {}

  // Pools one block of channels for RoIs [begin, end) of an image.
  void forward(int64_t image, int64_t block, int64_t begin, int64_t end) {
    cover(begin, end);
    blocks_.visit(block, [&](auto channels, ChannelRange range) {
      using C = decltype(channels);
      for (const Footprint::Run& run : footprint_.runs()) {
        copy_matrix<T>(row_of<S>(map_, image, range.first, run.y, run.x), slab_at(run, C::kWidth), run.length,
                       C::kWidth);
      }
      for (int64_t position = begin; position < end; ++position) {
        pool(plans_.plan(position, scratch_), slab<C>(), plans_.row(position), range);
      }
    });
  }

  // A map needs no copy if its channels are in aligned vectors already or are too few to fill one, or if a
  // copied pixel would be read only once.
  static Reading reading_of(const typename Operator::Problem& problem) {
    constexpr int64_t kStep = kLanes<Vec<T>>;
    const View& map = problem.map;
    if (!std::is_same_v<S, T>) return Reading::FromSlab;
    if (map.stride[1] == 1 && reinterpret_cast<uintptr_t>(map.data) % sizeof(Vec<T>) == 0 &&
        (map.stride[0] | map.stride[2] | map.stride[3]) % kStep == 0)
      return Reading::InPlaceByVectors;
    return map.size[1] < kStep || Operator::reads_few_pixels(problem) ? Reading::InPlaceByScalars
                                                                      : Reading::FromSlab;
  }

  // Pools all channels of one RoI straight from the map.
  void forward_in_place(int64_t position) {
    const RoiPlan<typename Operator::Entry> plan = plans_.plan(position, scratch_);
    for (int64_t block = 0; block < blocks_.count(); ++block) {
      blocks_.template visit<true>(block, [&](auto channels, ChannelRange range) {
        T* const first = map_.as<T>() + map_.offset(plans_.image(position), range.first);
        const Pixels<decltype(channels)> pixels{first, map_.stride[2], map_.stride[3], map_.stride[1]};
        pool(plan, pixels, plans_.row(position), range);
      });
    }
  }

  // Writes one block of channels of an image's gradient. RoIs are added in order, so sums repeat exactly.
  void backward(int64_t image, int64_t block) {
    const int64_t begin = plans_.first_of(image), end = plans_.first_of(image + 1);
    cover(begin, end);
    blocks_.visit(block, [&](auto channels, ChannelRange range) {
      using C = decltype(channels);
      const int64_t channel = range.first, own = channel + range.repeated, width = C::kWidth - range.repeated;
      for (const Footprint::Run& run : footprint_.runs()) {
        std::fill_n(slab_at(run, C::kWidth).data, run.length * C::kWidth, T(0));
      }
      for (int64_t position = begin; position < end; ++position) {
        const int64_t roi = plans_.row(position);
        read_bins<S>(pooled_, roi, channel, C::kWidth, Matrix<T>{tile_.data(), C::kWidth, 1});
        operator_.spread(plans_.plan(position, scratch_),
                         tile<C>(plans_.row(minimum(position + 1, end - 1)), channel), slab<C>());
      }
      if (!footprint_.is_whole() && !is_channels_last(map_)) {
        std::fill_n(row_of<S>(map_, image, own).data, width * plane_size(map_), S{});
      }
      for (const Footprint::Run& run : footprint_.runs()) {
        const Matrix<T> sums{slab_at(run, C::kWidth).data + range.repeated, C::kWidth, 1};
        copy_matrix<T>(sums, row_of<S>(map_, image, own, run.y, run.x), run.length, width);
      }
    });
  }

 private:
  template <class C>
  Pixels<C> slab() const {
    return {slab_.data(), map_.size[3] * C::kWidth, C::kWidth, 1};
  }

  template <class C>
  Tile<C> tile(int64_t roi_needed_next, int64_t channel) const {
    const Matrix<S> next = row_of<S>(pooled_, roi_needed_next, channel);
    return {reinterpret_cast<C*>(tile_.data()), reinterpret_cast<uintptr_t>(next.data),
            (next.row_stride == 1 ? C::kWidth : next.row_stride) * sizeof(S)};
  }

  template <class C>
  void pool(const RoiPlan<typename Operator::Entry>& plan, Pixels<C> pixels, int64_t roi,
            ChannelRange range) {
    operator_.pool(plan, pixels, tile<C>(roi, range.first), roi, range);
    write_tile<S>(tile_.data(), C::kWidth, pooled_, roi, range);
  }

  void cover(int64_t begin, int64_t end) {
    slab_.reserve(map_.size[2] * map_.size[3] * blocks_.widest());
    if (covered_ != std::pair(begin, end)) footprint_.cover(plans_, begin, end, scratch_);
    covered_ = {begin, end};
  }

  Matrix<T> slab_at(const Footprint::Run& run, int64_t width) const {
    return {slab_.data() + (run.y * map_.size[3] + run.x) * width, width, 1};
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

// RoIs [begin, end), which are all of one image.
struct Stretch {
  int64_t image, begin, end;
};

template <class Plans>
std::vector<Stretch> split_images(const Plans& plans, int64_t images, int64_t longest) {
  std::vector<Stretch> stretches;
  for (int64_t image = 0; image < images; ++image) {
    const int64_t first = plans.first_of(image), rois = plans.first_of(image + 1) - first;
    const int64_t parts = rois ? ceil_div(rois, longest) : 0;
    for (int64_t part = 0; part < parts; ++part)
      stretches.push_back({image, first + rois * part / parts, first + rois * (part + 1) / parts});
  }
  return stretches;
}

template <template <class> class Operator, class Problem>
void pool_rois(const Problem& problem, const Threads& threads) {
  if (element_count(problem.pooled) == 0) return;
  with_storage_type(problem.map.dtype, [&](auto stored) {
    using S = decltype(stored);
    using Bench = Workbench<S, Operator<Wide<S>>>;
    const typename Bench::Plans plans(problem, threads);
    const Reading reading = Bench::reading_of(problem);
    const ChannelBlocks<Wide<S>> blocks(problem.map.size[1], reading);
    if constexpr (std::is_same_v<S, Wide<S>>)
      if (reading != Reading::FromSlab) {
        const int64_t grain = kElementsPerTask / (element_count(problem.pooled) / problem.pooled.size[0]);
        return SharedTasks(plans.size(), grain, threads).run([&](auto next) {
          Bench bench(problem, plans, blocks);
          for (int64_t position; (position = next()) >= 0;) bench.forward_in_place(position);
        });
      }
    // A task fills a slab, so an image's RoIs are split only if there would be too few tasks otherwise.
    const int64_t work = plans.size() * blocks.count();
    const int64_t worth_a_thread = ceil_div(kElementsPerTask, plane_size(problem.pooled) * blocks.widest());
    const int64_t workers = clamp<int64_t>(ceil_div(work, worth_a_thread), 1, threads.count);
    const std::vector<Stretch> stretches =
        split_images(plans, problem.map.size[0], workers == 1 ? work : ceil_div(work, 2 * workers));
    const int64_t tasks = int64_t(stretches.size()) * blocks.count();
    SharedTasks(tasks, tasks / workers, threads).run([&](auto next) {
      Bench bench(problem, plans, blocks);
      for (int64_t task; (task = next()) >= 0;) {
        const Stretch& stretch = stretches[task / blocks.count()];
        bench.forward(stretch.image, task % blocks.count(), stretch.begin, stretch.end);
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
    const ChannelBlocks<Wide<S>> blocks(problem.map.size[1], Reading::FromSlab);
    const int64_t tasks = problem.map.size[0] * blocks.count();
    if (is_channels_last(problem.map)) clear<S>(problem.map, threads);
    SharedTasks(tasks, backward_grain(problem, tasks), threads).run([&](auto next) {
      Bench bench(problem, plans, blocks);
      for (int64_t task; (task = next()) >= 0;) bench.backward(task / blocks.count(), task % blocks.count());
    });
  });
}

}  // namespace
}  // namespace pydet::cpu
