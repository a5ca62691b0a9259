// Splits items by label, and shares the groups among threads.
#pragma once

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

}  // namespace pydet::cpu
