// How a block's threads share out one RoI. Either way a thread handles four channels of a bin at a time.
#pragma once

#include "common/roi.h"
#include "cuda/roi_layout.cuh"

namespace pydet::cuda {
namespace {

// Seven warps and 49 bins a pass leave none idle on the usual outputs of 7, 14 or 28 bins a side.
constexpr int kRoiThreads = 7 * kWarp;
constexpr int kBinsPerPass = 49;

// A RoI gets more than one block only when there are too few RoIs to fill the device.
inline unsigned blocks_per_roi(const RoiOperands& operands, int64_t pieces) {
  return unsigned(std::min(pieces, ceil_div(2 * kBlocksToFill, operands.pooled.size[0])));
}

// Lanes on adjacent bins, for any strides. A thread's four channels are a plane apart.
struct BinLanes {
  static int64_t pieces(const View& pooled) {
    return ceil_div(ceil_div(pooled.size[1], 4) * plane_size(pooled), kRoiThreads);
  }

  // Calls visit(first channel, channels, bin y, bin x).
  template <class Visit>
  PYDET_DEVICE static void for_each(const View& pooled, unsigned part, unsigned parts, Visit visit) {
    const uint32_t bins = uint32_t(plane_size(pooled)), columns = uint32_t(pooled.size[3]),
                   step = parts * kRoiThreads;
    const uint32_t first = part * kRoiThreads + threadIdx.x;
    uint32_t bin = first % bins;
    for (int64_t channel = 4 * int64_t(first / bins); channel < pooled.size[1];) {
      visit(channel, int(minimum<int64_t>(pooled.size[1] - channel, 4)), int(bin / columns),
            int(bin % columns));
      bin += step;
      channel += 4 * (bin / bins), bin %= bins;
    }
  }
};

// Lanes on adjacent quads of channels, for a map that has them. The bins pass through a tile in shared
// memory, so that `pooled` is accessed in its own order.
template <int kLanes>
struct ChannelLanes {
  static constexpr int kChannels = 4 * kLanes;
  static constexpr int kTileSize = kChannels * kBinsPerPass;

  int64_t first_channel;
  int first_bin, channels, bins;

  static int64_t pieces(const View& pooled) {
    return ceil_div(pooled.size[1], kChannels) * ceil_div(plane_size(pooled), kBinsPerPass);
  }

  // Calls visit(piece) for this block's share of the RoI.
  template <class Visit>
  PYDET_DEVICE static void for_each_piece(const View& pooled, unsigned part, unsigned parts, Visit visit) {
    const uint32_t all_bins = uint32_t(plane_size(pooled)),
                   passes = (all_bins + kBinsPerPass - 1) / kBinsPerPass;
    uint32_t pass = part % passes;
    for (int64_t channel = int64_t(part / passes) * kChannels; channel < pooled.size[1];) {
      const uint32_t bin = pass * kBinsPerPass;
      visit(ChannelLanes{channel, int(bin), int(minimum<int64_t>(pooled.size[1] - channel, kChannels)),
                         int(minimum<uint32_t>(all_bins - bin, kBinsPerPass))});
      pass += parts;
      channel += int64_t(pass / passes) * kChannels, pass %= passes;
    }
  }

  // Neighbouring lanes land an odd number of words apart, so in different banks.
  PYDET_DEVICE static int slot(int channel, int bin) {
    return (channel % 4 * kLanes + channel / 4) * kBinsPerPass + bin;
  }
  static constexpr int kNextInQuad = kLanes * kBinsPerPass;

  // Calls visit(bin y, bin x, bin) in every lane, for kernels that choose their own channels.
  template <class Visit>
  PYDET_DEVICE void for_each_bin(const View& pooled, Visit visit) const {
    const uint32_t columns = uint32_t(pooled.size[3]);
    for (int bin = int(threadIdx.x / kLanes); bin < bins; bin += kRoiThreads / kLanes) {
      const uint32_t number = first_bin + bin;
      visit(int(number / columns), int(number % columns), bin);
    }
  }

  // Calls visit(first channel, bin y, bin x, slot of that channel).
  template <class Visit>
  PYDET_DEVICE void for_each_quad(const View& pooled, Visit visit) const {
    const int channel = 4 * int(threadIdx.x % kLanes);
    if (channel >= channels) return;
    for_each_bin(pooled, [&](int bin_y, int bin_x, int bin) {
      visit(first_channel + channel, bin_y, bin_x, slot(channel, bin));
    });
  }

  // Calls visit(slot, offset in `pooled`), with lanes on adjacent elements of it.
  template <class Visit>
  PYDET_DEVICE void for_each_element(const View& pooled, int64_t roi, Visit visit) const {
    const int64_t origin = pooled.offset(roi, first_channel, 0, first_bin);
    const int thread = int(threadIdx.x);
    if (pooled.stride[1] == 1) {
      for (int i = thread; i < bins * kChannels; i += kRoiThreads) {
        const int channel = i % kChannels, bin = i / kChannels;
        if (channel < channels) visit(slot(channel, bin), origin + channel + bin * pooled.stride[3]);
      }
    } else if (thread < 4 * kBinsPerPass && thread % kBinsPerPass < bins) {
      const int channel = thread / kBinsPerPass, bin = thread % kBinsPerPass;
      int64_t at = origin + pooled.offset(0, channel, 0, bin);
      for (int quad = 0; 4 * quad < channels; ++quad, at += 4 * pooled.stride[1])
        visit(slot(channel, bin) + quad * kBinsPerPass, at);
    }
  }
};

}  // namespace
}  // namespace pydet::cuda
