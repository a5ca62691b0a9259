// The order in which NMS visits candidates: falling score, then rising index, with NaN last.
#pragma once

#include "common/scalar.h"

namespace pydet {

// An unsigned integer as wide as T.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class Key>
struct alignas(2 * sizeof(Key)) Ranked {
  uint32_t index;
  Key key;

  PYDET_INLINE bool operator<(const Ranked& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (uint64_t(key) << 32 | index) < (uint64_t(other.key) << 32 | other.index);
    } else {
      return key < other.key || (key == other.key && index < other.index);
    }
  }
};

// A better score has a smaller key.
template <class Score>
PYDET_INLINE BitsOf<Score> rank_key(Score score) {
  using Key = BitsOf<Score>;
  constexpr Key kMagnitude = ~Key(0) >> 1;
  const Key bits = bit_cast<Key>(score + Score(0));  // the sum turns -0 into 0
  return score != score ? ~Key(0) : bits > kMagnitude ? bits : bits ^ kMagnitude;
}

}  // namespace pydet
