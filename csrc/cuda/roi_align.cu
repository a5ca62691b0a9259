// RoIAlign. A bin's samples are merged into a few taps along each axis, once for each RoI, so a pixel is read
// or added to once a bin rather than once a sample.
#include "cuda/roi_forward.cuh"
#include "cuda/roi_ordered.cuh"

namespace pydet::cuda {
namespace {

template <class T>
struct RoiAlign {
  using Problem = RoiAlignOperands;
  static constexpr bool kHasPlaces = false;
  static constexpr int kTableSize = 512;

  RoiGeometry<AlignAxis<T>> geometry;
  int stride;  // of the table; 0 if the taps do not fit, and are worked out as they are needed
  int bins_y;
  int counts[kRoiThreads];  // for the bins along y, then those along x
  Tap<T> table[kTableSize];

  PYDET_DEVICE void plan(const Problem& problem, int64_t roi) {
    const int thread = int(threadIdx.x), rows = int(problem.pooled.size[2]);
    const int64_t bins = problem.pooled.size[2] + problem.pooled.size[3];
    const int room = bins <= kRoiThreads ? kTableSize / int(bins) : 0;
    int count = 0;
    if (thread < bins) {
      const auto mine = roi_geometry<AlignAxis<T>>(problem, roi);
      if (thread == 0) geometry = mine, bins_y = rows, stride = room;
      const AlignAxis<T> axis = thread < rows ? mine.y : mine.x;
      axis.for_each_tap(thread < rows ? thread : thread - rows, [&](Tap<T> tap) {
        if (count < room) table[thread * room + count] = tap;
        ++count;
      });
      counts[thread] = count;
    }
    if (__syncthreads_or(count > room)) {
      if (thread == 0) stride = 0;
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

template <class T>
PYDET_DEVICE void add_quad(T* sums, T weight, const Quad<T>& grad) {
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<T, float>) {
    atomicAdd(reinterpret_cast<float4*>(sums),
              {weight * grad[0], weight * grad[1], weight * grad[2], weight * grad[3]});
  } else
#endif
  {
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) atomicAdd(sums + k, weight * grad[k]);
  }
}

template <class S>
__global__ void __launch_bounds__(kRoiThreads, 3)
    spread_by_bins_kernel(RoiAlignOperands problem, View sums, unsigned parts) {
  using T = Wide<S>;
  __shared__ RoiAlign<T> op;
  const View& pooled = problem.pooled;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  op.plan(problem, roi);
  if (op.geometry.image < 0) return;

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

template <class S>
__global__ void __launch_bounds__(kRoiThreads, 3)
    spread_by_channels_kernel(RoiAlignOperands problem, View sums, unsigned parts) {
  using T = Wide<S>;
  using Lanes = LanesFor<S, RoiAlign<T>>;
  __shared__ RoiAlign<T> op;
  __shared__ T grads[Lanes::kTileSize];
  const View& pooled = problem.pooled;
  unsigned roi = blockIdx.x;
  const unsigned part = take(roi, parts);
  op.plan(problem, roi);
  if (op.geometry.image < 0) return;

  Lanes::for_each_piece(pooled, part, parts, [&](const Lanes& piece) {
    piece.for_each_element(pooled, roi, [&](int slot, int64_t at) { grads[slot] = T(pooled.as<S>()[at]); });
    __syncthreads();
    piece.for_each_quad(pooled, [&](int64_t channel, int bin_y, int bin_x, int slot) {
      Quad<T> grad;
      PYDET_UNROLL
      for (int k = 0; k < 4; ++k) grad[k] = grads[slot + k * Lanes::kNextInQuad];
      T* const origin = sums.as<T>() + sums.offset(op.geometry.image) + channel;
      op.for_each_pixel(bin_y, bin_x, [&](int y, int x, T weight) {
        add_quad(origin + sums.offset(0, 0, y, x), weight, grad);
      });
    });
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

  const bool by_channels = suits_channel_lanes<S>(problem);
  const unsigned parts =
      blocks_per_roi(problem, by_channels ? LanesFor<S, RoiAlign<T>>::pieces(problem.pooled)
                                          : BinLanes::pieces(problem.pooled));
  accumulate_into<S>(problem.map, by_channels, context, [&](const View& sums) {
    launch(context, by_channels ? spread_by_channels_kernel<S> : spread_by_bins_kernel<S>, rois * parts,
           kRoiThreads, problem, sums, parts);
  });
}

}  // namespace

void solve(const RoiAlignForward& problem, Context& context) {
  with_storage_type(problem.map.dtype, [&](auto stored) {
    using S = decltype(stored);
    pool_rois<S, RoiAlign<Wide<S>>>(problem, context);
  });
}

void solve(const RoiAlignBackward& problem, Context& context) {
  with_storage_type(problem.map.dtype, [&](auto stored) { spread<decltype(stored)>(problem, context); });
}

}  // namespace pydet::cuda
