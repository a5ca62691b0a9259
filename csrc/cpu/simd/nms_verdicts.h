// Where greedy suppression notes what becomes of a group's boxes.
#pragma once

#include "cpu/portable.h"

namespace pydet::cpu {
namespace {

struct Verdicts {
  uint8_t* kept;          // by rank; starts as zeros
  uint32_t* suppressors;  // by rank, and each a rank; null unless they are wanted
  const uint32_t* ranks;  // of the group's boxes

  PYDET_INLINE void keep(int64_t box) const { kept[ranks[box]] = 1; }
  PYDET_INLINE void drop(int64_t box, int64_t suppressor) const {
    suppressors[ranks[box]] = ranks[suppressor];
  }
};

}  // namespace
}  // namespace pydet::cpu
