// The Gaussian blur that both the segmentation and the texture start from.
#pragma once

#include "cpu/search/colour.h"

namespace pydet::search {

// One channel, blurred with sigma 0.8. It reaches one pixel beyond the image, so all have eight neighbours.
class Smoothed {
 public:
  Smoothed() = default;

  Smoothed(const std::vector<uint8_t>& channel, int width, int height)
      : stride_(width + 2), values_(size_t(stride_) * (height + 2)) {
    std::vector<float> line(stride_ + 2 * kRadius);
    float* const inside = line.data() + kRadius + 1;
    for (int y = -1; y <= height; ++y) {
      const uint8_t* rows[kTaps];
      for (int tap = 0; tap < kTaps; ++tap) {
        rows[tap] = &channel[std::clamp(y + tap - kRadius, 0, height - 1) * width];
      }
      for (int x = 0; x < width; ++x) inside[x] = blur([&](int step) { return rows[kRadius + step][x]; });
      std::fill_n(line.data(), kRadius + 1, inside[0]);
      std::fill_n(inside + width, kRadius + 1, inside[width - 1]);

      float* const out = &values_[(y + 1) * stride_ + 1];
      for (int x = -1; x <= width; ++x) out[x] = blur([&](int step) { return inside[x + step]; });
    }
  }

  const float* row(int y) const { return &values_[(y + 1) * stride_ + 1]; }

 private:
  static constexpr int kRadius = 2, kTaps = 2 * kRadius + 1;

  template <class At>
  static float blur(At at) {
    return 0.49912f * at(0) + 0.22851f * (at(-1) + at(1)) + 0.02193f * (at(-2) + at(2));
  }

  int stride_ = 0;
  std::vector<float> values_;
};

using SmoothedChannels = std::array<Smoothed, kChannels>;

inline SmoothedChannels smoothed(const Channels& channels, int width, int height) {
  SmoothedChannels result;
  for (int c = 0; c < kChannels; ++c) result[c] = Smoothed(channels[c], width, height);
  return result;
}

// Half of a pixel's eight neighbours. The others are their opposites.
struct Step {
  int dx, dy;
};
constexpr int kAxes = 4;
constexpr Step kSteps[kAxes] = {{1, 0}, {0, 1}, {1, 1}, {-1, 1}};

}  // namespace pydet::search
