// A thread owns a range of survivors and adds their boxes in input order, so sums repeat exactly.
#pragma once

#include "common/merging.h"
#include "cpu/portable.h"

namespace pydet::cpu {
namespace {

void run(const Merge& given, const Threads& threads) {
  threads.parallel_for(given.merged.size[0], 4096, [&](int64_t begin, int64_t end) {
    const Merge problem = given;  // which no store can alias
    const Buffer<Blend> blends(end - begin);
    for (int64_t place = begin; place < end; ++place)
      blends[place - begin] = Blend::start(problem, problem.index[place]);
    for (int64_t box = 0; box < problem.boxes.size[1]; ++box) {
      const int64_t place = problem.owner[box];
      if (place < begin || place >= end || problem.index[place] == box) continue;
      blends[place - begin].add(problem, Blend::of(problem, problem.index[place], box));
    }
    for (int64_t place = begin; place < end; ++place) blends[place - begin].write(problem, place);
  });
}

}  // namespace
}  // namespace pydet::cpu
