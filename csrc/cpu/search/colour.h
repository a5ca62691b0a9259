// The colour spaces, each as three channels of bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "cpu/search/search.h"

namespace pydet::search {

constexpr int kChannels = 3;
using Channels = std::array<std::vector<uint8_t>, kChannels>;
using Colour = std::array<float, kChannels>;

inline float intensity(int r, int g, int b) { return 0.299f * r + 0.587f * g + 0.114f * b; }

inline Colour hsv(int r, int g, int b) {
  const int value = std::max({r, g, b}), chroma = value - std::min({r, g, b});
  if (chroma == 0) return {0, 0, float(value)};
  const int turn = value == r   ? g - b + (g < b ? 6 * chroma : 0)
                   : value == g ? b - r + 2 * chroma
                                : r - g + 4 * chroma;
  return {255.f * turn / (6 * chroma), 255.f * chroma / value, float(value)};
}

inline Colour rgi(int r, int g, int b) {
  const int sum = r + g + b;
  if (sum == 0) return {255.f / 3, 255.f / 3, 0};
  return {255.f * r / sum, 255.f * g / sum, intensity(r, g, b)};
}

// CIE L*a*b* from sRGB, with L stretched to 255 and 128 added to a and b. Tables replace the powers.
class Lab {
 public:
  Lab() {
    for (int level = 0; level < 256; ++level) {
      const double v = level / 255.0;
      linear_[level] = float(v <= 0.04045 ? v / 12.92 : std::pow((v + 0.055) / 1.055, 2.4));
    }
    for (int step = 0; step <= kSteps; ++step) {
      const double t = double(step) / kSteps;
      root_[step] = float(t > 0.008856 ? std::cbrt(t) : 7.787 * t + 16.0 / 116);
    }
  }

  Colour operator()(int r, int g, int b) const {
    // Each row of the matrix is divided by the white point's value, and so sums to 1.
    const auto f = [&](float of_r, float of_g, float of_b) {
      return root_[int((of_r * linear_[r] + of_g * linear_[g] + of_b * linear_[b]) * kSteps + 0.5f)];
    };
    const float x = f(0.43395f, 0.37621f, 0.18984f), y = f(0.21267f, 0.71516f, 0.07217f);
    const float z = f(0.01776f, 0.10947f, 0.87277f);
    return {2.55f * (116 * y - 16), 500 * (x - y) + 128, 200 * (y - z) + 128};
  }

 private:
  static constexpr int kSteps = 8192;
  float linear_[256], root_[kSteps + 1];
};

template <class Conversion>
Channels converted(Image image, const Conversion& convert) {
  const int64_t pixels = image.width * image.height;
  Channels channels;
  for (auto& channel : channels) channel.resize(pixels);
  for (int64_t i = 0; i < pixels; ++i) {
    const Colour colour = convert(image.rgb[3 * i], image.rgb[3 * i + 1], image.rgb[3 * i + 2]);
    for (int c = 0; c < kChannels; ++c) channels[c][i] = uint8_t(colour[c] + 0.5f);
  }
  return channels;
}

// A space with one channel repeats it, so that a scale means the same in all of them.
inline Channels in_colour_space(Image image, const std::string& name) {
  static const Lab lab;
  const auto first_alone = [](Channels all) { return Channels{all[0], all[0], all[0]}; };
  if (name == "HSV") return converted(image, [](int r, int g, int b) { return hsv(r, g, b); });
  if (name == "Lab") return converted(image, lab);
  if (name == "rgI") return converted(image, [](int r, int g, int b) { return rgi(r, g, b); });
  if (name == "H") return first_alone(in_colour_space(image, "HSV"));
  if (name != "I") throw std::invalid_argument("there is no colour space named " + name);
  return first_alone(converted(image, [](int r, int g, int b) { return Colour{intensity(r, g, b), 0, 0}; }));
}

}  // namespace pydet::search
