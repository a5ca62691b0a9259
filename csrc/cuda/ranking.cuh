// Puts each image's NMS candidates in rank order, without telling the host how many pass the score filter.
#pragma once

#include "common/suppression.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {

struct Ranking {
  const uint32_t* order;  // [B, candidates]: candidate numbers, best first
  const uint32_t* sizes;  // [B]: how many take part; null if all do
  uint32_t candidates;

  PYDET_DEVICE uint32_t size(int64_t image) const { return sizes ? sizes[image] : candidates; }
  PYDET_DEVICE uint32_t at(int64_t image, uint32_t rank) const { return order[image * candidates + rank]; }
};

Ranking rank_candidates(const Nms& problem, Context& context);

}  // namespace pydet::cuda
