// Each box that NMS keeps takes in those that it suppressed.
#pragma once

#include "common/view.h"

namespace pydet {

struct Merge {
  View boxes;             // [1, N, 4]
  View scores;            // [1, N]
  const int64_t* index;   // [K]: the survivors
  const uint32_t* owner;  // [N]: as in Nms
  bool weighted;          // or else by union
  View merged;            // [K, 4], contiguous; float64 if the boxes are, else float32

  PYDET_INLINE double corner(int64_t box, int k) const { return boxes.read<double>(boxes.offset(0, box, k)); }
  PYDET_INLINE double score(int64_t box) const { return scores.read<double>(scores.offset(0, box)); }
};

// What a survivor has taken in so far. One that takes in nothing stays exactly as it is, even if it is not
// finite.
struct Blend {
  double values[4];  // weighted: sums of shifts from its corners; union: the outermost corners
  double weight;

  // The weighted mean leaves the survivor's own weight, 1, to the end.
  PYDET_INLINE static Blend start(const Merge& problem, int64_t survivor) {
    Blend blend{};
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) blend.values[k] = problem.weighted ? 0 : problem.corner(survivor, k);
    return blend;
  }

  // Of a suppressed box. Its weight is its score over the survivor's, so that no score can overflow a sum.
  PYDET_INLINE static Blend of(const Merge& problem, int64_t survivor, int64_t box) {
    if (!problem.weighted) return start(problem, box);
    const double score = problem.score(box), best = problem.score(survivor);
    Blend blend;
    blend.weight = !(score > 0) ? 0 : score == best ? 1 : score / best;
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k)
      blend.values[k] = blend.weight * (problem.corner(box, k) - problem.corner(survivor, k));
    return blend;
  }

  PYDET_INLINE void add(const Merge& problem, const Blend& other) {
    weight += other.weight;
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) {
      const double mine = values[k], theirs = other.values[k];
      values[k] = problem.weighted ? mine + theirs : k < 2 ? minimum(mine, theirs) : maximum(mine, theirs);
    }
  }

  PYDET_INLINE void write(const Merge& problem, int64_t place) const {
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) {
      const double corner =
          problem.weighted ? problem.corner(problem.index[place], k) + values[k] / (1 + weight) : values[k];
      if (problem.merged.is_double()) {
        problem.merged.as<double>()[4 * place + k] = corner;
      } else {
        problem.merged.as<float>()[4 * place + k] = float(corner);
      }
    }
  }
};

}  // namespace pydet
