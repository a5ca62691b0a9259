// Selective search (Uijlings, van de Sande, Gevers and Smeulders, 2013). It knows neither Python nor torch.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pydet::search {

constexpr int64_t kMostPixels = 2048 * 2048;

// Rows of red, green and blue bytes, without gaps.
struct Image {
  const uint8_t* rgb;
  int64_t width, height;
};

// The edges of pixels: x2 and y2 lie just outside the region.
struct Box {
  int32_t x1, y1, x2, y2;
};

// Each combination of the three lists is one strategy, and gives one hierarchy of regions.
struct Strategies {
  std::vector<std::string> colour_spaces;  // "HSV", "Lab", "rgI", "H" or "I"
  std::vector<int> scales;                 // the segmentation's k
  std::vector<std::string> similarities;   // letters for colour, texture, size and fill, such as "TSF"
};

// Both functions throw std::invalid_argument for what they cannot use.

// Each pixel's initial segment, numbered from 0 in the order of first appearance.
std::vector<int32_t> initial_segments(Image image, const std::string& colour_space, int scale);

// The boxes of all strategies' regions, best first, each once. `threads` has no effect on them.
std::vector<Box> selective_search(Image image, const Strategies& strategies, uint64_t seed, int threads);

}  // namespace pydet::search
