// Splits items by label, and shares the groups among threads.
#pragma once

#include <array>
#include <numeric>

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/radix_sort.h"

namespace pydet::cpu {

// The items of one label, in rising order.
struct Group {
  const Ranked<uint64_t>* members;
  int64_t size;

  PYDET_INLINE int64_t operator()(int64_t i) const { return members[i].index; }
};

// Calls visit(group) for the groups of items 0 to size - 1.
template <class LabelOf, class Visit>
void for_each_group(int64_t size, LabelOf label_of, const Threads& threads, Visit visit) {
  Buffer<Ranked<uint64_t>> storage(2 * size);
  for (int64_t item = 0; item < size; ++item) {
    // Flipping the sign bit keeps small negative labels next to small positive ones.
    storage[item] = {uint32_t(item), uint64_t(label_of(item)) ^ uint64_t{1} << 63};
  }
  const Ranked<uint64_t>* const members = radix_sort(storage.data(), storage.data() + size, size);

  // A thread takes the groups that start in its range.
  threads.parallel_for(size, 1024, [&](int64_t begin, int64_t end) {
    while (begin > 0 && begin < end && members[begin].key == members[begin - 1].key) ++begin;
    for (int64_t next = begin; begin < end; begin = next) {
      while (next < size && members[next].key == members[begin].key) ++next;
      visit(Group{members + begin, next - begin});
    }
  });
}

// Deals labels out to `parts` parts that have about as many items each, judging by a sample.
class LabelShares {
 public:
  template <class LabelOf>
  LabelShares(int64_t size, LabelOf label_of, int64_t parts) {
    std::array<int64_t, kBuckets> loads{};
    for (int64_t item = 0; item < size; item += 1 + size / 2048) ++loads[bucket(label_of(item))];
    const int64_t total = std::accumulate(loads.begin(), loads.end(), int64_t{1});
    for (int64_t i = 0, before = 0; i < kBuckets; before += loads[i++]) {
      parts_[i] = uint8_t((before + loads[i] / 2) * parts / total);
    }
  }

  PYDET_INLINE int64_t part_of(int64_t label) const { return parts_[bucket(label)]; }

 private:
  static constexpr int64_t kBuckets = 256;
  PYDET_INLINE static uint64_t bucket(int64_t label) { return uint64_t(label) * 0x9e3779b97f4a7c15 >> 56; }

  std::array<uint8_t, kBuckets> parts_;
};

}  // namespace pydet::cpu
