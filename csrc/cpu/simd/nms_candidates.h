// Picks the candidates of an image that NMS needs to look at.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/transfer.h"

namespace pydet::cpu {
namespace {

template <class Score>
class Candidates {
  using Item = Ranked<BitsOf<Score>>;

 public:
  Candidates(const Nms& problem, int64_t image)
      : problem_(problem), image_(image), total_(problem.candidates()), items_(total_) {}

  // Takes about the `wanted` best, in index order, and says whether no others take part.
  bool take_best(int64_t wanted) {
    std::optional<Score> floor;
    if (problem_.has_score_threshold) floor = Score(problem_.score_threshold);
    const Score cutoff = 2 * wanted < total_ ? estimate_cutoff(wanted) : -kInfinity<Score>;
    const bool complete = cutoff <= floor.value_or(-kInfinity<Score>);
    collect(complete ? floor : cutoff);
    return complete;
  }

  int64_t size() const { return size_; }
  Item* data() const { return items_.data(); }

 private:
  // A score that about `wanted` candidates exceed. A poor guess costs time but changes no result.
  Score estimate_cutoff(int64_t wanted) const {
    constexpr int64_t kSamplesAbove = 16;
    std::vector<Score> samples(kSamplesAbove * total_ / wanted);
    // Where there are many, a cache line's worth is read at each place.
    const int run_bits = samples.size() > 1024 ? 4 : 0;
    for (size_t i = 0; i < samples.size(); ++i) {
      const int64_t place = uint64_t(uint32_t((i >> run_bits) * 0x9e3779b9)) * total_ >> 32;
      const int64_t candidate = minimum<int64_t>(place + (i & ((1 << run_bits) - 1)), total_ - 1);
      samples[i] = maximum(problem_.score_of<Score>(image_, uint32_t(candidate)), -kInfinity<Score>);
    }
    std::partial_sort(samples.begin(), samples.begin() + kSamplesAbove + 1, samples.end(), std::greater<>());
    return samples[kSamplesAbove];
  }

  void collect(std::optional<Score> floor) {
    const View& scores = problem_.scores;
    const int64_t boxes = scores.size[1], classes = scores.size[2];
    size_ = 0;
    with_storage_type(scores.dtype, [&](auto stored) {
      using S = decltype(stored);
      if constexpr (std::is_same_v<Wide<S>, Score>) {
        const S* data = scores.as<S>() + scores.offset(image_);
        if (classes == 1) {
          collect_line(data, scores.stride[1], boxes, 0, floor);
        } else if (scores.stride[1] == classes * scores.stride[2]) {
          collect_line(data, scores.stride[2], total_, 0, floor);
        } else {
          for (int64_t box = 0; box < boxes; ++box) {
            collect_line(data + box * scores.stride[1], scores.stride[2], classes, box * classes, floor);
          }
        }
      }
    });
  }

  template <class S>
  PYDET_INLINE void collect_line(const S* scores, int64_t stride, int64_t length, int64_t first,
                                 std::optional<Score> floor) {
    using V = Vec<Score>;
    Item* out = items_.data() + size_;
    const auto add = [&](int64_t i) { *out++ = {uint32_t(first + i), rank_key(Score(scores[i * stride]))}; };
    int64_t i = 0;
    for (; !floor && i < length; ++i) add(i);
    for (; stride == 1 && i + kLanes<V> <= length; i += kLanes<V>) {
      for (unsigned above = bits(load<V>(scores + i) > V(*floor)); above;) {
        add(i + pop_lane(above));
      }
    }
    for (; i < length; ++i) {
      if (Score(scores[i * stride]) > *floor) add(i);
    }
    size_ = out - items_.data();
  }

  const Nms& problem_;
  const int64_t image_, total_;
  SmallBuffer<Item> items_;
  int64_t size_ = 0;
};

}  // namespace
}  // namespace pydet::cpu
