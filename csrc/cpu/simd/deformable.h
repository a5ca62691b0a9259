// Deformable attention. The lanes first hold a row's points, to find their corners, and then its channels.
#pragma once

#include "common/deformable.h"
#include "cpu/simd/transfer.h"

namespace pydet::cpu {
namespace {

// Some channels of a pixel: kCount vectors, or with kCount = 0 the first `spare` lanes of one.
template <class V, int kCount>
struct ChannelRun {
  static constexpr int kParts = kCount > 0 ? kCount : 1;
  int64_t first;
  int spare;

  template <class S>
  PYDET_INLINE V read(const S* pixel, int part) const {
    return kCount > 0 ? load<V>(pixel + first + part * kLanes<V>) : load_first<V>(pixel + first, spare);
  }

  template <class S>
  PYDET_INLINE void write(S* pixel, int part, V values) const {
    kCount > 0 ? store(pixel + first + part * kLanes<V>, values) : store_first(pixel + first, values, spare);
  }
};

template <class V, class Body>
PYDET_INLINE void for_each_channel_run(int64_t channels, Body body) {
  constexpr int kBroad = 128 / kVectorBytes;
  int64_t first = 0;
  for (; first + kBroad * kLanes<V> <= channels; first += kBroad * kLanes<V>)
    body(ChannelRun<V, kBroad>{first, 0});
  for (; first + kLanes<V> <= channels; first += kLanes<V>) body(ChannelRun<V, 1>{first, 0});
  if (first < channels) body(ChannelRun<V, 0>{first, int(channels - first)});
}

// The points of one row at a time, in blocks of one vector's width.
template <class T>
class RowSamples {
  using V = Vec<T>;
  static constexpr int kWidth = kLanes<V>;

 public:
  struct Block {
    V height, width;
    Mask<T> first_pixel;
    int size;
    unsigned on_map;  // a bit for each lane
    IntegerOf<T> pixels[kCorners][kWidth];
    T weights[kCorners][kWidth];
  };

  explicit RowSamples(const Deformable& problem)
      : problem_(problem), count_(ceil_div(problem.points, kWidth)), blocks_(count_) {
    for (int point = 0; point < count_ * kWidth; ++point) {
      const Deformable::Level level = problem.level_of(minimum(point, problem.points - 1));
      Block& block = blocks_[point / kWidth];
      if (point % kWidth == 0) block = {}, block.size = minimum(problem.points - point, kWidth);
      block.height.set(point % kWidth, T(level.height)), block.width.set(point % kWidth, T(level.width));
      block.first_pixel.set(point % kWidth, level.first_pixel);
    }
  }

  int64_t count() const { return count_; }
  const Block& operator[](int64_t number) const { return blocks_[number]; }

  // Fills one block with a row's points.
  PYDET_INLINE BilinearSample<V> read(int64_t row, int64_t number) {
    Block& block = blocks_[number];
    const int64_t first = row * problem_.points + number * kWidth;
    const T* const xy = static_cast<const T*>(problem_.locations) + 2 * first;
    const V low = some(xy, 2 * block.size),
            high = some(xy + minimum(kWidth, block.size * 2), 2 * block.size - kWidth);
    const BilinearSample<V> sample{{shuffle<EveryOther<0>>(low, high), block.width},
                                   {shuffle<EveryOther<1>>(low, high), block.height},
                                   some(static_cast<const T*>(problem_.weights) + first, block.size)};
    block.on_map = bits(sample.touches_map()) & ((1u << block.size) - 1);
    PYDET_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      store(block.pixels[corner], block.first_pixel + sample.pixel(corner));
      store(block.weights[corner], sample.weight(corner));
    }
    return sample;
  }

  PYDET_INLINE void write(const DeformableBackward& problem, int64_t row, int64_t number,
                          const SampleGradient<V>& by) const {
    const int size = blocks_[number].size;
    const int64_t first = row * problem.points + number * kWidth;
    T* const xy = static_cast<T*>(problem.by_locations) + 2 * first;
    put(xy, shuffle<Zipped<0>>(by.x, by.y), 2 * size);
    if (2 * size > kWidth) put(xy + kWidth, shuffle<Zipped<1>>(by.x, by.y), 2 * size - kWidth);
    put(static_cast<T*>(problem.by_weights) + first, by.attention, size);
  }

 private:
  template <int kHalf>
  struct Zipped {
    static constexpr int source(int lane, int lanes) { return (kHalf * lanes + lane) / 2 + lane % 2 * lanes; }
  };

  PYDET_INLINE static V some(const T* from, int count) {
    return count >= kWidth ? load<V>(from) : load_first<V>(from, maximum(count, 0));
  }

  PYDET_INLINE static void put(T* to, V values, int count) {
    count >= kWidth ? store(to, values) : store_first(to, values, count);
  }

  const Deformable& problem_;
  const int64_t count_;
  Buffer<Block> blocks_;
};

template <class S>
void attend(const DeformableForward& problem, int64_t begin, int64_t end) {
  using V = Vec<Wide<S>>;
  RowSamples<Wide<S>> samples(problem);
  const int64_t heads = problem.heads(), stride = problem.pixel_stride();
  for (int64_t query = begin; query < end; ++query) {
    const S* map = problem.value.as<S>() + problem.origin(query / problem.queries, 0);
    for (int64_t row = query * heads; row < (query + 1) * heads; ++row, map += problem.channels()) {
      for (int64_t number = 0; number < samples.count(); ++number) samples.read(row, number);
      for_each_channel_run<V>(problem.channels(), [&](auto run) __attribute__((always_inline)) {
        V sums[2][run.kParts] = {};  // Two chains of additions overlap.
        for (int64_t number = 0; number < samples.count(); ++number) {
          const auto& block = samples[number];
          for (unsigned points = block.on_map; points;) {
            const int point = pop_lane(points);
            PYDET_UNROLL
            for (int corner = 0; corner < kCorners; ++corner) {
              const S* const pixel = map + block.pixels[corner][point] * stride;
              const V weight(block.weights[corner][point]);
              PYDET_UNROLL
              for (int k = 0; k < run.kParts; ++k)
                sums[corner % 2][k] = multiply_add(weight, run.read(pixel, k), sums[corner % 2][k]);
            }
          }
        }
        PYDET_UNROLL
        for (int k = 0; k < run.kParts; ++k)
          run.write(static_cast<S*>(problem.result) + row * problem.channels(), k, sums[0][k] + sums[1][k]);
      });
    }
  }
}

// Adds to the gradient of a head's values, and returns that of the block's points.
template <class S, class Block, class V>
PYDET_INLINE SampleGradient<V> spread(const DeformableBackward& problem, int64_t origin, int64_t row,
                                      const Block& block, const BilinearSample<V>& sample) {
  const S* const map = problem.value.as<S>() + origin;
  Wide<S>* const by_map = static_cast<Wide<S>*>(problem.by_value) + origin;
  const int64_t stride = problem.pixel_stride();
  V dots[kCorners] = {};
  for_each_channel_run<V>(problem.channels(), [&](auto run) __attribute__((always_inline)) {
    V grad[run.kParts], products[kCorners][kLanes<V>];
    PYDET_UNROLL
    for (int k = 0; k < run.kParts; ++k)
      grad[k] = run.read(static_cast<const S*>(problem.grad) + row * problem.channels(), k);
    for (unsigned points = ~block.on_map & ((1u << kLanes<V>)-1); points;) {
      const int point = pop_lane(points);
      for (int corner = 0; corner < kCorners; ++corner) products[corner][point] = V(Wide<S>(0));
    }
    for (unsigned points = block.on_map; points;) {
      const int point = pop_lane(points);
      PYDET_UNROLL
      for (int corner = 0; corner < kCorners; ++corner) {
        const int64_t at = block.pixels[corner][point] * stride;
        const V weight(block.weights[corner][point]);
        V product(Wide<S>(0));
        PYDET_UNROLL
        for (int k = 0; k < run.kParts; ++k) {
          product = multiply_add(grad[k], run.read(map + at, k), product);
          run.write(by_map + at, k, multiply_add(weight, grad[k], run.read(by_map + at, k)));
        }
        products[corner][point] = product;
      }
    }
    for (int corner = 0; corner < kCorners; ++corner)
      dots[corner] = dots[corner] + sums_of_lanes(products[corner]);
  });
  return sample.gradient(dots);
}

// Heads [begin, end) of an image. Each adds its queries in order, so sums repeat exactly.
template <class S>
void attend_backward(const DeformableBackward& problem, int64_t image, int64_t begin, int64_t end) {
  using T = Wide<S>;
  T* const by_value = static_cast<T*>(problem.by_value) + problem.origin(image, begin);
  for (int64_t pixel = 0; pixel < problem.value.size[1]; ++pixel)
    std::fill_n(by_value + pixel * problem.pixel_stride(), (end - begin) * problem.channels(), T(0));

  RowSamples<T> samples(problem);
  for (int64_t query = image * problem.queries; query < (image + 1) * problem.queries; ++query) {
    for (int64_t head = begin; head < end; ++head) {
      const int64_t row = query * problem.heads() + head;
      for (int64_t number = 0; number < samples.count(); ++number) {
        const auto sample = samples.read(row, number);
        samples.write(problem, row, number,
                      spread<S>(problem, problem.origin(image, head), row, samples[number], sample));
      }
    }
  }
}

constexpr int64_t kSampledValuesPerTask = 1 << 15;

void run(const DeformableForward& problem, const Threads& threads) {
  const int64_t grain = kSampledValuesPerTask / (problem.pixel_stride() * problem.points + 1);
  threads.parallel_for(problem.value.size[0] * problem.queries, grain, [&](int64_t begin, int64_t end) {
    with_storage_type(problem.value.dtype,
                      [&](auto stored) { attend<decltype(stored)>(problem, begin, end); });
  });
}

void run(const DeformableBackward& problem, const Threads& threads) {
  const int64_t grain = kSampledValuesPerTask / (problem.queries * problem.channels() * problem.points + 1);
  threads.parallel_for(problem.value.size[0] * problem.heads(), grain, [&](int64_t begin, int64_t end) {
    for_each_image(begin, end, problem.heads(), [&](int64_t image, int64_t first, int64_t last) {
      with_storage_type(problem.value.dtype,
                        [&](auto stored) { attend_backward<decltype(stored)>(problem, image, first, last); });
    });
  });
}

}  // namespace
}  // namespace pydet::cpu
