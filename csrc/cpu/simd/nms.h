// NMS of a batch: rank each image's candidates, split them by label, and suppress within each group.
#pragma once

#include "cpu/simd/nms_greedy.h"

namespace pydet::cpu {
namespace {

// An image's candidates in rank order.
template <class Score>
class Ranking {
  using Item = Ranked<BitsOf<Score>>;

 public:
  Ranking(const Nms& problem, int64_t image)
      : problem_(problem), image_(image), total_(problem.candidates()), items_(total_) {}

  // Ranks about the `wanted` best candidates, and says whether no others take part.
  bool rank_best(int64_t wanted) {
    std::optional<Score> floor;
    if (problem_.has_score_threshold) floor = Score(problem_.score_threshold);
    const Score cutoff = 2 * wanted < total_ ? estimate_cutoff(wanted) : -kInfinity<Score>;
    const bool complete = cutoff <= floor.value_or(-kInfinity<Score>);
    collect(complete ? floor : cutoff);
    sorted_ = radix_sort(items_.data(), spare_.reserve(size_), size_);
    return complete;
  }

  int64_t size() const { return size_; }
  PYDET_INLINE uint32_t operator[](int64_t rank) const { return sorted_[rank].index; }

 private:
  // A score that about `wanted` candidates exceed. A poor guess costs time but changes no result.
  Score estimate_cutoff(int64_t wanted) const {
    constexpr int64_t kSamplesAbove = 16;
    std::vector<Score> samples(kSamplesAbove * total_ / wanted);
    for (size_t i = 0; i < samples.size(); ++i) {
      const uint32_t scattered = uint64_t(uint32_t(i * 0x9e3779b9)) * total_ >> 32;
      samples[i] = maximum(problem_.score_of<Score>(image_, scattered), -kInfinity<Score>);
    }
    std::nth_element(samples.begin(), samples.begin() + kSamplesAbove, samples.end(), std::greater<>());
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
      for (unsigned above = bits(load<V>(scores + i) > V(*floor)); above;) add(i + pop_lane(above));
    }
    for (; i < length; ++i) {
      if (Score(scores[i * stride]) > *floor) add(i);
    }
    size_ = out - items_.data();
  }

  const Nms& problem_;
  const int64_t image_, total_;
  Buffer<Item> items_, spare_;
  const Item* sorted_ = nullptr;
  int64_t size_ = 0;
};

// Sets kept[rank] for the survivors among `size` ranks of one group, which rank_of lists in rising order.
template <class T, class Score, class RankOf>
void suppress_group(const Nms& problem, int64_t image, const Ranking<Score>& ranking, int64_t size,
                    RankOf rank_of, Buffer<BoxBlock<T>>& boxes, uint8_t* kept) {
  if (size == 1) return void(kept[rank_of(0)] = 1);
  const auto box_of = [&](int64_t i) { return problem.box_of(ranking[rank_of(i)]); };
  gather_boxes<T>(problem.boxes, image, BoxFormat::Xyxy, size, box_of, boxes.reserve(blocks_for<T>(size)));
  suppress_greedily<T>(boxes.data(), size, T(problem.iou_threshold), problem.max_det,
                       [&](int64_t i) { kept[rank_of(i)] = 1; });
}

template <class T, class Score>
void suppress_by_label(const Nms& problem, int64_t image, const Ranking<Score>& ranking, uint8_t* kept,
                       const Threads& threads) {
  const int64_t size = ranking.size();
  Buffer<Ranked<uint64_t>> storage(2 * size);
  for (int64_t rank = 0; rank < size; ++rank) {
    // Flipping the sign bit keeps small negative labels next to small positive ones.
    storage[rank] = {uint32_t(rank), uint64_t(problem.label_of(image, ranking[rank])) ^ uint64_t{1} << 63};
  }
  const Ranked<uint64_t>* const members = radix_sort(storage.data(), storage.data() + size, size);

  // A thread takes the groups that start in its range.
  threads.parallel_for(size, 1024, [&](int64_t begin, int64_t end) {
    Buffer<BoxBlock<T>> boxes;
    while (begin > 0 && begin < end && members[begin].key == members[begin - 1].key) ++begin;
    for (int64_t next = begin; begin < end; begin = next) {
      while (next < size && members[next].key == members[begin].key) ++next;
      const auto rank_of = [group = members + begin](int64_t i) { return group[i].index; };
      suppress_group<T>(problem, image, ranking, next - begin, rank_of, boxes, kept);
    }
  });
}

// Writes the survivors' candidate numbers to `out`, and returns how many there are.
template <class T, class Score>
int64_t suppress_image(const Nms& problem, int64_t image, int64_t* out, const Threads& threads) {
  if (problem.candidates() == 0 || problem.max_det == 0) return 0;
  Ranking<Score> ranking(problem, image);
  Buffer<uint8_t> kept;
  // The best few candidates usually yield max_det survivors. If they do not, start again with more.
  for (int64_t wanted = 2 * minimum(problem.max_det, problem.candidates()) + 128;; wanted *= 4) {
    const bool complete = ranking.rank_best(wanted);
    const int64_t size = ranking.size();
    std::fill_n(kept.reserve(size), size, 0);
    if (problem.labels.data || problem.scores.size[2] > 1) {
      suppress_by_label<T>(problem, image, ranking, kept.data(), threads);
    } else {
      Buffer<BoxBlock<T>> boxes;
      suppress_group<T>(problem, image, ranking, size, [](int64_t i) { return i; }, boxes, kept.data());
    }

    int64_t count = 0;
    for (int64_t rank = 0; rank < size && count < problem.max_det; ++rank) {
      out[count] = ranking[rank];
      count += kept[rank];
    }
    if (complete || count == problem.max_det) return count;
  }
}

template <class T, class Score>
void nms(const Nms& problem, const Threads& threads) {
  threads.for_each_job(problem.boxes.size[0], problem.candidates(), [&](int64_t image, const Threads& inner) {
    int64_t* const index = problem.index + image * problem.max_det;
    const int64_t count = problem.count[image] = suppress_image<T, Score>(problem, image, index, inner);
    if (!problem.label) return;
    int64_t* const label = problem.label + image * problem.max_det;
    for (int64_t i = 0; i < problem.max_det; ++i) {
      label[i] = i < count ? problem.label_of(image, uint32_t(index[i])) : -1;
      index[i] = i < count ? problem.box_of(uint32_t(index[i])) : -1;
    }
  });
}

void run(const Nms& problem, const Threads& threads) {
  with_precision(problem.boxes.is_double(), [&](auto real) {
    with_precision(problem.scores.is_double(),
                   [&](auto score) { nms<decltype(real), decltype(score)>(problem, threads); });
  });
}

}  // namespace
}  // namespace pydet::cpu
