#include "cpu/search/search.h"

#include <atomic>
#include <functional>
#include <future>
#include <random>
#include <unordered_set>

#include "cpu/search/grouping.h"

namespace pydet::search {
namespace {

using Hierarchy = std::vector<Box>;

// All that the strategies of one colour space share.
struct Prepared {
  PixelGraph graph;
  PixelBins bins;
};

void check(Image image, const std::vector<int>& scales) {
  if (image.width < 1 || image.height < 1 || image.width > kMostPixels / image.height) {
    throw std::invalid_argument("the image must have 1 to " + std::to_string(kMostPixels) + " pixels");
  }
  for (const int scale : scales) {
    if (scale < 1) throw std::invalid_argument("a scale must be at least 1, got " + std::to_string(scale));
  }
}

Prepared prepare(Image image, const std::string& colour_space) {
  const int width = int(image.width), height = int(image.height);
  const Channels channels = in_colour_space(image, colour_space);
  const SmoothedChannels smooth = smoothed(channels, width, height);
  return {PixelGraph(smooth, width, height), PixelBins(channels, smooth, width, height)};
}

// Tasks share nothing that they write. An exception reaches the caller once all threads have ended.
void run_tasks(size_t count, int threads, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) task(index);
  };
  std::vector<std::future<void>> helpers;
  for (int helper = 1; helper < threads && size_t(helper) < count; ++helper) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (auto& helper : helpers) helper.get();
}

// A region's rank is its position from the top of its hierarchy, times a random number from 1/2 to 1. Large
// regions thus tend to come first, but not all of them before any smaller one.
std::vector<Box> ranked(const std::vector<Hierarchy>& hierarchies, uint64_t seed) {
  std::mt19937_64 random(seed);  // unlike the standard distributions, the same in every library
  std::vector<std::pair<uint64_t, Box>> regions;
  for (const Hierarchy& hierarchy : hierarchies) {
    uint64_t position = hierarchy.size();
    for (const Box& box : hierarchy) regions.emplace_back(position-- * (random() >> 32 | 1u << 31), box);
  }
  std::stable_sort(regions.begin(), regions.end(), [](auto& a, auto& b) { return a.first < b.first; });

  const auto key = [](Box box, uint64_t columns) {
    return (box.y1 * columns + box.x1) << 32 | (box.y2 * columns + box.x2);
  };
  std::unordered_set<uint64_t> seen(regions.size());
  std::vector<Box> boxes;
  for (const auto& [_, box] : regions) {
    if (seen.insert(key(box, hierarchies[0].back().x2 + 1)).second) boxes.push_back(box);
  }
  return boxes;
}

}  // namespace

std::vector<int32_t> initial_segments(Image image, const std::string& colour_space, int scale) {
  check(image, {scale});
  return prepare(image, colour_space).graph.segment(scale).of_pixel;
}

std::vector<Box> selective_search(Image image, const Strategies& strategies, uint64_t seed, int threads) {
  check(image, strategies.scales);
  const int width = int(image.width), height = int(image.height);
  std::vector<Similarity> similarities;
  for (const std::string& terms : strategies.similarities) similarities.emplace_back(terms, width * height);

  std::vector<Prepared> spaces(strategies.colour_spaces.size());
  run_tasks(spaces.size(), threads,
            [&](size_t space) { spaces[space] = prepare(image, strategies.colour_spaces[space]); });

  const size_t scales = strategies.scales.size(), mixes = similarities.size();
  std::vector<Hierarchy> hierarchies(spaces.size() * scales * mixes);
  run_tasks(spaces.size() * scales, threads, [&](size_t task) {
    const Prepared& space = spaces[task / scales];
    const Segments segments = space.graph.segment(strategies.scales[task % scales]);
    const std::vector<Region> regions = space.bins.describe(segments);
    const auto neighbours = neighbours_of(segments, width, height);
    for (size_t mix = 0; mix < mixes; ++mix) {
      hierarchies[task * mixes + mix] = Grouping(regions, neighbours, similarities[mix]).run();
    }
  });
  return ranked(hierarchies, seed);
}

}  // namespace pydet::search
