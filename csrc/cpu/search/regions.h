// What is known of a region: its size, its box, and histograms of its colour and texture.
#pragma once

#include "cpu/search/segmentation.h"

namespace pydet::search {

constexpr int kColourBins = 25;   // for each channel
constexpr int kTextureBins = 10;  // for each channel and each of eight directions

// Sums of minima run in this many independent lanes, which compilers turn into vectors.
constexpr int kLanes = 16;
constexpr int kColourLength = (kChannels * kColourBins + kLanes - 1) / kLanes * kLanes;
constexpr int kTextureLength = kChannels * 2 * kAxes * kTextureBins;
static_assert(kTextureLength % kLanes == 0);

struct Region {
  int size = 0;
  Box box{INT32_MAX, INT32_MAX, 0, 0};
  std::array<float, kColourLength> colour{};  // each histogram sums to 1
  std::array<float, kTextureLength> texture{};
};

inline Box enclosing(Box a, Box b) {
  return {std::min(a.x1, b.x1), std::min(a.y1, b.y1), std::max(a.x2, b.x2), std::max(a.y2, b.y2)};
}

// The bins that each pixel falls in. They are found once, and counted for every segmentation.
class PixelBins {
 public:
  PixelBins() = default;

  PixelBins(const Channels& channels, const SmoothedChannels& smooth, int width, int height)
      : width_(width), height_(height), bins_(size_t(width) * height * kChannels * kPerChannel) {
    uint8_t* line = bins_.data();
    for (int y = 0; y < height; ++y) {
      for (int c = 0; c < kChannels; ++c) {
        const uint8_t* const values = &channels[c][y * width];
        for (int x = 0; x < width; ++x) line[x] = uint8_t(values[x] * kColourBins / 256);
        line += width;
        for (const Step step : kSteps) {
          bin_slopes(smooth[c], y, step, width, line);
          line += width;
        }
      }
    }
  }

  std::vector<Region> describe(const Segments& segments) const {
    std::vector<Region> regions(segments.count);
    for (int y = 0; y < height_; ++y) {
      const uint8_t* const lines = &bins_[size_t(y) * width_ * kChannels * kPerChannel];
      for (int x = 0; x < width_; ++x) {
        Region& region = regions[segments.of_pixel[y * width_ + x]];
        ++region.size;
        region.box = enclosing(region.box, {x, y, x + 1, y + 1});
        for (int c = 0; c < kChannels; ++c) {
          const uint8_t* const bins = lines + c * kPerChannel * width_ + x;
          ++region.colour[c * kColourBins + bins[0]];
          for (int axis = 0; axis < kAxes; ++axis) {
            ++region.texture[(c * kAxes + axis) * 2 * kTextureBins + bins[(1 + axis) * width_]];
          }
        }
      }
    }
    for (Region& region : regions) {
      for (float& count : region.colour) count /= float(kChannels) * region.size;
      for (float& count : region.texture) count /= float(kChannels * kAxes) * region.size;
    }
    return regions;
  }

 private:
  static constexpr int kPerChannel = 1 + kAxes;
  static constexpr float kSteepest = 20;  // grey levels a pixel; steeper slopes share the last bin

  // A central difference of the blurred channel is a Gaussian derivative with sigma near 1. Of the two
  // directions along an axis, a pixel counts in the one where its derivative is positive.
  static void bin_slopes(const Smoothed& channel, int y, Step step, int width, uint8_t* bins) {
    const float* const ahead = channel.row(y + step.dy) + step.dx;
    const float* const behind = channel.row(y - step.dy) - step.dx;
    const float bins_per_level = kTextureBins / kSteepest / (2 * std::hypot(float(step.dx), float(step.dy)));
    for (int x = 0; x < width; ++x) {
      const int bin = int((ahead[x] - behind[x]) * bins_per_level + kTextureBins);
      bins[x] = uint8_t(std::clamp(bin, 0, 2 * kTextureBins - 1));
    }
  }

  int width_ = 0, height_ = 0;
  std::vector<uint8_t> bins_;  // [y][channel][colour, then the axes][x]
};

// For each segment, those that share a side of a pixel with it, in rising order.
inline std::vector<std::vector<int32_t>> neighbours_of(const Segments& segments, int width, int height) {
  std::vector<std::vector<int32_t>> neighbours(segments.count);
  const auto meet = [&](int a, int b) {
    if (a == b || (!neighbours[a].empty() && neighbours[a].back() == b)) return;
    neighbours[a].push_back(b);
    neighbours[b].push_back(a);
  };
  for (int y = 0; y < height; ++y) {
    const int32_t* const row = &segments.of_pixel[y * width];
    for (int x = 0; x < width; ++x) {
      if (x + 1 < width) meet(row[x], row[x + 1]);
      if (y + 1 < height) meet(row[x], row[x + width]);
    }
  }
  for (auto& list : neighbours) {
    std::sort(list.begin(), list.end());
    list.erase(std::unique(list.begin(), list.end()), list.end());
  }
  return neighbours;
}

}  // namespace pydet::search
