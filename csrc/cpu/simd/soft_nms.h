// Soft NMS: take the best candidate left in a group, lower the scores of those that it overlaps, and repeat.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/box_tree.h"
#include "cpu/simd/exponential.h"

namespace pydet::cpu {
namespace {

template <class T>
void lower_group(const SoftNms& problem, Group group, T* result) {
  using V = Vec<T>;
  const ScoreDecay<T> decay(problem);
  const Buffer<ScoredBox<T>> boxes(group.size);
  int64_t size = 0;
  for (int64_t i = 0; i < group.size; ++i) {
    const int64_t index = group(i);
    const T score = result[index] = decay.admit(problem.scores.read<T>(problem.scores.offset(0, index)));
    if (score == 0) continue;
    boxes[size] = {read_box<T>(problem.boxes, 0, index), score, uint32_t(index)};
    // A box without area overlaps nothing, so it keeps its score.
    if (boxes[size].box.area > 0) result[index] = 0, ++size;
  }
  if (size == 0) return;

  BoxTree<T> tree(boxes.data(), size);
  for (auto best = tree.best(); best.score > 0; best = tree.best()) {
    result[boxes[best.box].index] = best.score;
    const BoxBlock<T> taken = broadcast(boxes[best.box].box);
    tree.take(best.box, taken, [&](const BoxBlock<T>& others, V scores) __attribute__((always_inline)) {
      const V overlap = iou(taken, others);
      const auto is_hit = (overlap > V(decay.least_iou)) & (scores > V(T(0)));
      return any(is_hit) ? select(is_hit, decay.lower(scores, overlap), scores) : scores;
    });
  }
}

void run(const SoftNms& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    T* const result = static_cast<T*>(problem.result);
    const int64_t size = problem.boxes.size[1];
    const auto label_of = [&](int64_t box) { return problem.label_of(box); };
    for_each_group(size, label_of, threads, [&](Group group) { lower_group(problem, group, result); });
  });
}

}  // namespace
}  // namespace pydet::cpu
