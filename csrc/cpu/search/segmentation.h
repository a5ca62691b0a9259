// Graph segmentation (Felzenszwalb and Huttenlocher, 2004), which gives the regions that grouping starts
// from.
#pragma once

#include <numeric>
#include <utility>

#include "cpu/search/smoothing.h"

namespace pydet::search {

// Grouping can take time quadratic in the number of segments, so the smallest are absorbed beyond this.
constexpr int kMostSegments = 8192;

struct Segments {
  std::vector<int32_t> of_pixel;
  int count = 0;
};

// The edges between neighbouring pixels, by rising distance in colour. One sort serves every scale.
class PixelGraph {
 public:
  PixelGraph() = default;

  PixelGraph(const SmoothedChannels& channels, int width, int height)
      : width_(width), pixels_(width * height), ends_(kLevels + 1) {
    std::vector<uint16_t> levels(size_t(pixels_) * kAxes);  // [y][axis][x]
    for (int y = 0; y < height; ++y) {
      for (int axis = 0; axis < kAxes; ++axis) {
        uint16_t* const line = &levels[(y * kAxes + axis) * width];
        const Step step = kSteps[axis];
        measure(channels, y, step, line);
        if (y + step.dy == height) std::fill_n(line, width, kLevels);
        if (step.dx != 0) line[step.dx > 0 ? width - 1 : 0] = kLevels;
      }
    }

    // A counting sort. Edges that leave the image have the extra level at the end, which is never read.
    for (const uint16_t level : levels) ++ends_[level];
    std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
    edges_.resize(levels.size());
    const uint16_t* level = levels.data();
    for (int y = 0; y < height; ++y) {
      for (int axis = 0; axis < kAxes; ++axis) {
        for (int x = 0; x < width; ++x) edges_[ends_[*level++]++] = (y * width + x) * kAxes + axis;
      }
    }
  }

  // Joins two components if the edge between them is no heavier than min(Int(C) + k / |C|) over the two,
  // where Int(C) is the heaviest edge that C has joined by. Then no segment stays smaller than k pixels.
  Segments segment(int k) const {
    Forest forest(pixels_, float(k));
    std::vector<std::pair<int32_t, int32_t>> borders;
    int offsets[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) offsets[axis] = kSteps[axis].dy * width_ + kSteps[axis].dx;

    for (int level = 0, edge = 0; level < kLevels; ++level) {
      const float weight = float(level) / kLevelsPerUnit;
      for (; edge < ends_[level]; ++edge) {
        const uint32_t pixel = edges_[edge] / kAxes, axis = edges_[edge] % kAxes;
        const int a = forest.root(pixel), b = forest.root(pixel + offsets[axis]);
        if (a == b) continue;
        if (weight <= std::min(forest.thresholds[a], forest.thresholds[b])) {
          const int joined = forest.join(a, b);
          forest.thresholds[joined] = weight + float(k) / forest.size(joined);
        } else {
          borders.emplace_back(a, b);
        }
      }
    }

    for (int least = k; least == k || forest.count > kMostSegments; least *= 2) {
      for (const auto& [first, second] : borders) {
        const int a = forest.root(first), b = forest.root(second);
        if (a != b && std::min(forest.size(a), forest.size(b)) < least) forest.join(a, b);
      }
    }
    return numbered(forest);
  }

 private:
  // Weights are rounded to sixteenths of a grey level. The heaviest possible is 255 * sqrt(3).
  static constexpr int kLevelsPerUnit = 16;
  static constexpr uint16_t kLevels = 443 * kLevelsPerUnit;

  // Disjoint sets. A root holds its size, negated, in place of a parent.
  struct Forest {
    Forest(int pixels, float threshold) : parents(pixels, -1), thresholds(pixels, threshold), count(pixels) {}

    int size(int root) const { return -parents[root]; }

    int root(int node) {
      int top = node;
      while (parents[top] >= 0) top = parents[top];
      if (top != node) parents[node] = top;
      return top;
    }

    int join(int a, int b) {
      if (size(a) < size(b)) std::swap(a, b);
      parents[a] += std::exchange(parents[b], a);
      --count;
      return a;
    }

    std::vector<int32_t> parents;
    std::vector<float> thresholds;
    int count;
  };

  void measure(const SmoothedChannels& channels, int y, Step step, uint16_t* levels) const {
    for (int x = 0; x < width_; ++x) {
      float squares = 0;
      for (const Smoothed& channel : channels) {
        const float difference = channel.row(y)[x] - channel.row(y + step.dy)[x + step.dx];
        squares += difference * difference;
      }
      levels[x] = uint16_t(std::sqrt(squares) * kLevelsPerUnit + 0.5f);
    }
  }

  Segments numbered(Forest& forest) const {
    Segments segments{std::vector<int32_t>(pixels_, -1)};
    for (int pixel = 0; pixel < pixels_; ++pixel) {
      int32_t& number = segments.of_pixel[forest.root(pixel)];
      if (number < 0) number = segments.count++;
      segments.of_pixel[pixel] = number;
    }
    return segments;
  }

  int width_ = 0, pixels_ = 0;
  std::vector<uint32_t> edges_;  // pixel * kAxes + axis
  std::vector<int32_t> ends_;    // where each level's edges end
};

}  // namespace pydet::search
