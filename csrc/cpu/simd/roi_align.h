// RoIAlign of one RoI between a slab and a tile.
#pragma once

#include "cpu/simd/roi_slabs.h"

namespace pydet::cpu {
namespace {

template <class T>
class RoiAlign {
 public:
  using Problem = RoiAlignOperands;
  using Axis = AlignAxis<T>;
  using Entry = Tap<T>;

  explicit RoiAlign(const Problem&) {}

  // Whether a RoI has at most four samples, and all RoIs together cannot cover the maps.
  static bool reads_few_pixels(const Problem& problem) {
    const int64_t samples = plane_size(problem.pooled) * problem.sampling_ratio * problem.sampling_ratio;
    return problem.sampling_ratio > 0 && samples <= 4 &&
           4 * samples * problem.pooled.size[0] < problem.map.size[0] * plane_size(problem.map);
  }

  template <class C>
  void pool(const RoiPlan<Entry>& plan, Pixels<C> pixels, Tile<C> tile, int64_t /*roi*/, ChannelRange) const {
    using V = typename C::Part;
    for_each_bin(plan, [=](int64_t bin, Taps rows, Taps columns) __attribute__((always_inline)) {
      tile.prefetch(bin);
      C sum{};
      for (int32_t i = 0; i < rows.count; ++i) {
        const V row_weight(rows.taps[i].weight);
        for (int32_t j = 0; j < columns.count; ++j) {
          const int64_t y = rows.taps[i].pixel, x = columns.taps[j].pixel;
          const V weight = row_weight * V(columns.taps[j].weight);
          PYDET_UNROLL
          for (int k = 0; k < C::kParts; ++k)
            sum.parts[k] = multiply_add(weight, pixels.at(y, x, k), sum.parts[k]);
        }
      }
      PYDET_UNROLL
      for (int k = 0; k < C::kParts; ++k) tile.bins[bin].parts[k] = sum.parts[k];
    });
  }

  template <class C>
  void spread(const RoiPlan<Entry>& plan, Tile<C> tile, Pixels<C> pixels) const {
    using V = typename C::Part;
    for_each_bin(plan, [=](int64_t bin, Taps rows, Taps columns) __attribute__((always_inline)) {
      tile.prefetch(bin);
      for (int32_t i = 0; i < rows.count; ++i) {
        const int64_t y = rows.taps[i].pixel;
        C grad;
        PYDET_UNROLL
        for (int k = 0; k < C::kParts; ++k) grad.parts[k] = V(rows.taps[i].weight) * tile.bins[bin].parts[k];
        for (int32_t j = 0; j < columns.count; ++j) {
          const int64_t x = columns.taps[j].pixel;
          const V weight(columns.taps[j].weight);
          PYDET_UNROLL
          for (int k = 0; k < C::kParts; ++k)
            pixels.at(y, x, k) = multiply_add(weight, grad.parts[k], pixels.at(y, x, k));
        }
      }
    });
  }

 private:
  struct Taps {
    const Entry* taps;
    int32_t count;
  };

  // Calls body(bin, rows, columns). The usual numbers of columns are constants, so their loop unrolls.
  template <class Body>
  PYDET_INLINE static void for_each_bin(const RoiPlan<Entry>& plan, Body body) {
    if (plan.x.length == 2) return for_each_bin(plan, 2, body);
    if (plan.x.length == 3) return for_each_bin(plan, 3, body);
    if (plan.x.length == 4) return for_each_bin(plan, 4, body);
    for_each_bin(plan, plan.x.length, body);
  }

  template <class Body>
  PYDET_INLINE static void for_each_bin(const RoiPlan<Entry> plan, int32_t columns, Body body) {
    for (int64_t y = 0, bin = 0; y < plan.y.bins; ++y) {
      int32_t rows = columns > 0 ? plan.y.length : 0;
      while (rows > 0 && plan.y[y][rows - 1].weight == 0) --rows;
      for (int64_t x = 0; x < plan.x.bins; ++x, ++bin) {
        const bool on_map = rows > 0 && plan.x[x]->weight > 0;
        body(bin, Taps{plan.y[y], on_map ? rows : 0}, Taps{plan.x[x], columns});
      }
    }
  }
};

void run(const RoiAlignForward& problem, const Threads& threads) { pool_rois<RoiAlign>(problem, threads); }
void run(const RoiAlignBackward& problem, const Threads& threads) {
  spread_gradients<RoiAlign>(problem, threads);
}

}  // namespace
}  // namespace pydet::cpu
