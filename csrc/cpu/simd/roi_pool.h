// RoIPool of one RoI from a slab into a tile.
#pragma once

#include "cpu/simd/roi_slabs.h"

namespace pydet::cpu {
namespace {

template <class T>
class RoiPool {
 public:
  using Problem = RoiPoolOperands;
  using Axis = PoolAxis<T>;
  using Entry = Span;

  explicit RoiPool(const Problem& problem)
      : argmax_(problem.argmax), map_width_(problem.map.size[3]), bins_(plane_size(problem.pooled)) {}

  static bool reads_few_pixels(const Problem&) { return false; }

  template <class C>
  void pool(const RoiPlan<Span>& plan, Pixels<C> pixels, Tile<C> tile, int64_t roi, ChannelRange range) {
    if (!argmax_.data) return find_maxima<false>(plan, pixels, tile, nullptr);
    int32_t* const places = places_.reserve(bins_ * C::kWidth);
    find_maxima<true>(plan, pixels, tile, places);
    write_tile<int32_t>(places, C::kWidth, argmax_, roi, range);
  }

 private:
  template <bool kWithPlaces, class C>
  void find_maxima(const RoiPlan<Span> plan, Pixels<C> pixels, Tile<C> tile, int32_t* places) const {
    using V = typename C::Part;
    using Place = std::conditional_t<std::is_arithmetic_v<V>, IntegerOf<T>, Mask<T>>;
    const int64_t map_width = map_width_;
    for (int64_t bin_y = 0, bin = 0; bin_y < plan.y.bins; ++bin_y) {
      for (int64_t bin_x = 0; bin_x < plan.x.bins; ++bin_x, ++bin) {
        const Span rows = plan.y.entries[bin_y], columns = plan.x.entries[bin_x];
        const bool empty = rows.begin >= rows.end || columns.begin >= columns.end;
        tile.prefetch(bin);
        V best[C::kParts];
        Place place[C::kParts];
        PYDET_UNROLL
        for (int k = 0; k < C::kParts; ++k) best[k] = V(empty ? T(0) : -kInfinity<T>), place[k] = Place(-1);
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          for (int64_t x = columns.begin; x < columns.end; ++x) {
            const Place here{IntegerOf<T>(y * map_width + x)};
            PYDET_UNROLL
            for (int k = 0; k < C::kParts; ++k) {
              const V value = pixels.at(y, x, k);
              if constexpr (kWithPlaces) place[k] = select(value > best[k], here, place[k]);
              best[k] = maximum(value, best[k]);
            }
          }
        }
        PYDET_UNROLL
        for (int k = 0; k < C::kParts; ++k) {
          tile.bins[bin].parts[k] = best[k];
          if constexpr (kWithPlaces) store(places + bin * C::kWidth + k * kLanes<V>, place[k]);
        }
      }
    }
  }

  const View& argmax_;
  const int64_t map_width_, bins_;
  Buffer<int32_t> places_;
};

void run(const RoiPoolForward& problem, const Threads& threads) { pool_rois<RoiPool>(problem, threads); }

}  // namespace
}  // namespace pydet::cpu
