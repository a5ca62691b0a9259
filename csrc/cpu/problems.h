// Every problem that the CPU kernels solve.
#pragma once

// clang-format off
// These gain from 64-byte vectors, and simd/wide.h has their kernels.
#define PYDET_WIDE_PROBLEMS \
  PYDET_PROBLEM(DeformableBackward) \
  PYDET_PROBLEM(DeformableForward) \
  PYDET_PROBLEM(FocalBackward) \
  PYDET_PROBLEM(FocalForward) \
  PYDET_PROBLEM(IouBackward) \
  PYDET_PROBLEM(IouForward) \
  PYDET_PROBLEM(Match) \
  PYDET_PROBLEM(Nms) \
  PYDET_PROBLEM(SoftNms)

#define PYDET_PROBLEMS \
  PYDET_WIDE_PROBLEMS \
  PYDET_PROBLEM(Atss) \
  PYDET_PROBLEM(Fcos) \
  PYDET_PROBLEM(LinearAssignment) \
  PYDET_PROBLEM(Merge) \
  PYDET_PROBLEM(PairedBackward) \
  PYDET_PROBLEM(PairedForward) \
  PYDET_PROBLEM(RoiAlignBackward) \
  PYDET_PROBLEM(RoiAlignForward) \
  PYDET_PROBLEM(RoiPoolBackward) \
  PYDET_PROBLEM(RoiPoolForward) \
  PYDET_PROBLEM(SimOta) \
  PYDET_PROBLEM(TaskAligned)
// clang-format on

namespace pydet {

template <class Problem>
constexpr bool kGainsFromWideVectors = false;

#define PYDET_PROBLEM(Problem) \
  struct Problem;              \
  template <>                  \
  inline constexpr bool kGainsFromWideVectors<Problem> = true;
PYDET_WIDE_PROBLEMS
#undef PYDET_PROBLEM

}  // namespace pydet
