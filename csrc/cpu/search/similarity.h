// The four measures of how well two regions go together, each from 0 to 1, and the region that they make.
#pragma once

#include "cpu/search/regions.h"

namespace pydet::search {

template <size_t Length>
float intersection(const std::array<float, Length>& a, const std::array<float, Length>& b) {
  std::array<float, kLanes> sums{};
  for (size_t start = 0; start < Length; start += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += std::min(a[start + lane], b[start + lane]);
  }
  return std::accumulate(sums.begin(), sums.end(), 0.f);
}

// s(a, b) = s_colour + s_texture + s_size + s_fill, or some of the terms.
class Similarity {
 public:
  Similarity(const std::string& terms, int image_size) : image_size_(float(image_size)) {
    if (terms.empty() || terms.find_first_not_of("CTSF") != terms.npos) {
      throw std::invalid_argument("a similarity is made of the letters C, T, S and F, got " + terms);
    }
    const auto has = [&](char letter) { return terms.find(letter) != terms.npos; };
    colour_ = has('C'), texture_ = has('T'), size_ = has('S'), fill_ = has('F');
  }

  float operator()(const Region& a, const Region& b) const {
    float sum = 0;
    if (colour_) sum += intersection(a.colour, b.colour);
    if (texture_) sum += intersection(a.texture, b.texture);
    // Small regions merge first, so that objects of each size form everywhere in the image.
    if (size_) sum += 1 - (a.size + b.size) / image_size_;
    // Regions that fit into each other merge first, so that no holes are left.
    if (fill_) sum += 1 - (area(enclosing(a.box, b.box)) - a.size - b.size) / image_size_;
    return sum;
  }

 private:
  static int area(Box box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }

  float image_size_;
  bool colour_, texture_, size_, fill_;
};

// The histograms of a union are the means of its parts', weighted by size, so no pixel is read again.
inline void absorb(Region& region, const Region& other) {
  const float share = float(other.size) / (region.size + other.size);
  const auto blend = [share](auto& mine, const auto& theirs) {
    for (size_t bin = 0; bin < mine.size(); ++bin) mine[bin] += share * (theirs[bin] - mine[bin]);
  };
  blend(region.colour, other.colour);
  blend(region.texture, other.texture);
  region.size += other.size;
  region.box = enclosing(region.box, other.box);
}

}  // namespace pydet::search
