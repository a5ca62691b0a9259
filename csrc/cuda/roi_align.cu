// RoIAlign. A bin's samples are merged into a few taps along each axis, once for each RoI, so a pixel is read
// or added to once a bin rather than once a sample.
#include "cuda/roi_forward.cuh"
#include "cuda/roi_ordered.cuh"

namespace pydet::cuda {
namespace {

// The large table, for masks and crops, takes the shared memory that the kernels by channels have their tiles
// in, and some of the cache.
constexpr int kSmallTable = 512;
template <class T>
constexpr int kLargeTable = (32 << 10) / sizeof(Tap<T>);

template <class T, int kTableSize = kSmallTable>
struct RoiAlign {
  using Problem = RoiAlignOperands;
  static constexpr bool kHasPlaces = false;
  static constexpr int kMostBins = kTableSize == kSmallTable ? kRoiThreads : kTableSize / 4;

  RoiGeometry<AlignAxis<T>> geometry;
  int stride;  // of the table; 0 if the taps do not fit, and are worked out as they are needed
  int bins_y;
  int counts[kMostBins];  // for the bins along y, then those along x
  Tap<T> table[kTableSize];

  PYDET_INLINE static int taps_for_each_bin(const View& pooled) {
    const int64_t bins = pooled.size[2] + pooled.size[3];
    return bins <= kMostBins ? kTableSize / int(bins) : 0;
  }

  PYDET_DEVICE void plan(const Problem& problem, int64_t roi) {
    const int rows = int(problem.pooled.size[2]), room = taps_for_each_bin(problem.pooled);
    const int bins = room ? rows + int(problem.pooled.size[3]) : 1;
    bool overflows = false;
    for (int first = 0; first < kMostBins; first += kRoiThreads) {
      const int bin = first + int(threadIdx.x);
      if (bin >= bins) break;
      const auto mine = roi_geometry<AlignAxis<T>>(problem, roi);
      if (bin == 0) geometry = mine, bins_y = rows, stride = room;
      const AlignAxis<T> axis = bin < rows ? mine.y : mine.x;
      int count = 0;
      axis.for_each_tap(bin < rows ? bin : bin - rows, [&](Tap<T> tap) {
        if (count < room) table[bin * room + count] = tap;
        ++count;
      });
      counts[bin] = count;
      overflows |= count > room;
    }
    if (__syncthreads_or(overflows)) {
      if (threadIdx.x == 0) stride = 0;
      __syncthreads();
    }
  }

  // Calls visit(y, x, weight).
  template <class Visit>
  PYDET_DEVICE void for_each_pixel(int bin_y, int bin_x, Visit visit) const {
    if (stride == 0) {
      geometry.y.for_each_tap(bin_y, [&](Tap<T> row) {
        geometry.x.for_each_tap(
            bin_x, [&](Tap<T> column) { visit(row.pixel, column.pixel, row.weight * column.weight); });
      });
      return;
    }
    const Tap<T>*const rows = table + bin_y * stride, *const columns = table + (bins_y + bin_x) * stride;
    const int row_count = counts[bin_y], column_count = counts[bins_y + bin_x];
    for (int i = 0; i < row_count; ++i) {
      const Tap<T> row = rows[i];
      for (int j = 0; j < column_count; ++j) {
        const Tap<T> column = columns[j];
        visit(row.pixel, column.pixel, row.weight * column.weight);
      }
    }
  }

  template <class Read>
  PYDET_DEVICE Pooled<T> pool(int bin_y, int bin_x, Read read) const {
    Pooled<T> sum{};
    for_each_pixel(bin_y, bin_x, [&](int y, int x, T weight) {
      const Quad<T> pixel = read(y, x);
      PYDET_UNROLL
      for (int k = 0; k < 4; ++k) sum.values[k] = std::fma(weight, pixel[k], sum.values[k]);
    });
    return sum;
  }
};

// Whether a RoI that covers the map would have more taps than the small table holds.
template <class T>
bool needs_large_table(const RoiAlignOperands& problem) {
  const View &map = problem.map, &pooled = problem.pooled;
  const int64_t side = maximum(ceil_div(map.size[2], pooled.size[2]), ceil_div(map.size[3], pooled.size[3]));
  const int64_t taps =
      problem.sampling_ratio > 0 ? minimum<int64_t>(2 * problem.sampling_ratio, side + 2) : side + 2;
  return taps > RoiAlign<T>::taps_for_each_bin(pooled);
}

template <class S, class Operator>
PYDET_DEVICE void spread_by_bins(const RoiAlignOperands& problem, const Operator& op, const View& sums,
                                 unsigned roi, unsigned part, unsigned parts) {
  using T = Wide<S>;
  const View& pooled = problem.pooled;
  BinLanes::for_each(pooled, part, parts, [&](int64_t channel, int channels, int bin_y, int bin_x) {
    Quad<T> grad;
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k)
      grad[k] = k < channels ? T(pooled.as<S>()[pooled.offset(roi, channel + k, bin_y, bin_x)]) : T(0);
    T* const origin = sums.as<T>() + sums.offset(op.geometry.image, channel);
    op.for_each_pixel(bin_y, bin_x, [&](int y, int x, T weight) {
      PYDET_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (k < channels) atomicAdd(origin + sums.offset(0, k, y, x), weight * grad[k]);
      }
    });
  });
}

template <class S, class Operator>
__global__ void __launch_bounds__(kRoiThreads, 3)
    spread_by_bins_kernel(RoiAlignOperands problem, View sums, unsigned parts) {
  __shared__ Operator op;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  op.plan(problem, roi);
  if (op.geometry.image >= 0) spread_by_bins<S>(problem, op, sums, roi, part, parts);
}

// Adds a piece's gradients to one image's sums, so that a warp's atomics fill whole sectors of memory.
template <class T, int kLanes>
PYDET_DEVICE void spread_piece(const RoiAlign<T>& op, const ChannelLanes<kLanes>& piece, const T* grads,
                               const View& pooled, const View& sums) {
  T* const image = sums.as<T>() + sums.offset(op.geometry.image);
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  if constexpr (std::is_same_v<T, float>) {  // One atomic takes a quad.
    piece.for_each_quad(pooled, [&](int64_t channel, int bin_y, int bin_x, int slot) {
      constexpr int kNext = ChannelLanes<kLanes>::kNextInQuad;
      const float4 grad{grads[slot], grads[slot + kNext], grads[slot + 2 * kNext], grads[slot + 3 * kNext]};
      op.for_each_pixel(bin_y, bin_x, [&](int y, int x, T weight) {
        atomicAdd(reinterpret_cast<float4*>(image + channel + sums.offset(0, 0, y, x)),
                  {weight * grad.x, weight * grad.y, weight * grad.z, weight * grad.w});
      });
    });
  } else
#endif
  {  // An atomic takes one value, so the lanes take adjacent channels.
    piece.for_each_bin(pooled, [&](int bin_y, int bin_x, int bin) {
      for (int channel = int(threadIdx.x % kLanes); channel < piece.channels; channel += kLanes) {
        const T grad = grads[piece.slot(channel, bin)];
        T* const origin = image + piece.first_channel + channel;
        op.for_each_pixel(bin_y, bin_x, [&](int y, int x, T weight) {
          atomicAdd(origin + sums.offset(0, 0, y, x), weight * grad);
        });
      }
    });
  }
}

template <class S>
__global__ void __launch_bounds__(kRoiThreads, 3)
    spread_by_channels_kernel(RoiAlignOperands problem, View sums, View idle_sums, Busy busy,
                              unsigned parts) {
  using T = Wide<S>;
  using Lanes = LanesFor<S, RoiAlign<T>>;
  __shared__ RoiAlign<T> op;
  __shared__ T grads[Lanes::kTileSize];
  const View& pooled = problem.pooled;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  op.plan(problem, roi);
  if (op.geometry.image < 0) return;
  if (!busy.has(op.geometry.image)) return spread_by_bins<S>(problem, op, idle_sums, roi, part, parts);

  Lanes::for_each_piece(pooled, part, parts, [&](const Lanes& piece) {
    piece.for_each_element(pooled, roi, [&](int slot, int64_t at) { grads[slot] = T(pooled.as<S>()[at]); });
    __syncthreads();
    spread_piece(op, piece, grads, pooled, sums);
    __syncthreads();
  });
}

template <class T>
struct AlignSpreader {
  using Problem = RoiAlignOperands;
  using Axis = AlignAxis<T>;

  template <class S>
  PYDET_DEVICE static void add(const Problem& problem, int64_t roi, const Stretch& stretch, T* sums) {
    const View& pooled = problem.pooled;
    const auto geometry = roi_geometry<Axis>(problem, roi);
    for (int64_t first = 0; first < pooled.size[2]; first += kWarp) {
      // Each lane finds how much one row of bins draws on this row of pixels.
      T row_weight = 0;
      if (first + lane_index() < pooled.size[2]) {
        geometry.y.for_each_tap(int32_t(first + lane_index()), [&](Tap<T> tap) {
          if (tap.pixel == stretch.y) row_weight = tap.weight;
        });
      }
      const unsigned bin_rows = __ballot_sync(kAllLanes, row_weight > 0);
      for (int32_t bin_x = 0; bin_rows && bin_x < pooled.size[3]; ++bin_x) {
        T grad = 0;
        for (unsigned rest = bin_rows; rest;) {
          const int lane = pop_lane(rest);
          const T upstream = T(pooled.as<S>()[pooled.offset(roi, stretch.channel, first + lane, bin_x)]);
          grad = std::fma(__shfl_sync(kAllLanes, row_weight, lane), upstream, grad);
        }
        geometry.x.for_each_tap(bin_x, [&](Tap<T> tap) {
          if (contains(stretch.x, tap.pixel)) sums[tap.pixel - stretch.x.begin] += tap.weight * grad;
        });
      }
    }
  }
};

template <class S>
void spread(const RoiAlignBackward& problem, Context& context) {
  using T = Wide<S>;
  const int64_t rois = problem.pooled.size[0];
  if (rois == 0 || element_count(problem.map) == 0) {
    return fill_bytes(context, problem.map.as<S>(), element_count(problem.map), 0);
  }
  if (problem.deterministic) return spread_in_order<S, AlignSpreader<T>>(problem, context);

  if (suits_channel_lanes<S>(problem, kPixelsForEachAtomic)) {
    const Busy busy = find_busy_images<S>(problem, kPixelsForEachAtomic, context);
    const unsigned parts = blocks_per_roi(problem, LanesFor<S, RoiAlign<T>>::pieces(problem.pooled));
    return accumulate_by_channels<S>(problem.map, busy, context,
                                     [&](const View& sums, const View& idle_sums) {
                                       launch(context, spread_by_channels_kernel<S>, rois * parts,
                                              kRoiThreads, problem, sums, idle_sums, busy, parts);
                                     });
  }
  const auto kernel = needs_large_table<T>(problem) ? spread_by_bins_kernel<S, RoiAlign<T, kLargeTable<T>>>
                                                    : spread_by_bins_kernel<S, RoiAlign<T>>;
  const unsigned parts = blocks_per_roi(problem, BinLanes::pieces(problem.pooled));
  accumulate_into<S>(problem.map, context, [&](const View& sums) {
    launch(context, kernel, rois * parts, kRoiThreads, problem, sums, parts);
  });
}

template <class S>
void pool(const RoiAlignForward& problem, Context& context) {
  using T = Wide<S>;
  if (element_count(problem.pooled) == 0) return;
  if (!suits_channel_lanes<S>(problem, kPixelsForEachRead) && needs_large_table<T>(problem)) {
    return pool_rois_by_bins<S, RoiAlign<T, kLargeTable<T>>>(problem, context);
  }
  pool_rois<S, RoiAlign<T>>(problem, context);
}

}  // namespace

template <>
void solve(const RoiAlignForward& problem, Context& context) {
  with_storage_type(problem.map.dtype, [&](auto stored) { pool<decltype(stored)>(problem, context); });
}

template <>
void solve(const RoiAlignBackward& problem, Context& context) {
  with_storage_type(problem.map.dtype, [&](auto stored) { spread<decltype(stored)>(problem, context); });
}

}  // namespace pydet::cuda
