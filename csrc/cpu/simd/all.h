// The kernels of this folder are compiled once for each instruction set, so all that they define is in
// anonymous namespaces. Each file adds overloads of `run`, whose problems are listed below.
#pragma once

#include "cpu/simd/assignment.h"
#include "cpu/simd/bipartite.h"
#include "cpu/simd/focal.h"
#include "cpu/simd/iou.h"
#include "cpu/simd/match.h"
#include "cpu/simd/merging.h"
#include "cpu/simd/nms.h"
#include "cpu/simd/paired.h"
#include "cpu/simd/roi_align.h"
#include "cpu/simd/roi_pool.h"
#include "cpu/simd/roi_pool_backward.h"
#include "cpu/simd/soft_nms.h"

// clang-format off
#define PYDET_PROBLEMS \
  PYDET_PROBLEM(Atss) \
  PYDET_PROBLEM(Fcos) \
  PYDET_PROBLEM(FocalBackward) \
  PYDET_PROBLEM(FocalForward) \
  PYDET_PROBLEM(IouBackward) \
  PYDET_PROBLEM(IouForward) \
  PYDET_PROBLEM(LinearAssignment) \
  PYDET_PROBLEM(Match) \
  PYDET_PROBLEM(Merge) \
  PYDET_PROBLEM(Nms) \
  PYDET_PROBLEM(PairedBackward) \
  PYDET_PROBLEM(PairedForward) \
  PYDET_PROBLEM(RoiAlignBackward) \
  PYDET_PROBLEM(RoiAlignForward) \
  PYDET_PROBLEM(RoiPoolBackward) \
  PYDET_PROBLEM(RoiPoolForward) \
  PYDET_PROBLEM(SimOta) \
  PYDET_PROBLEM(SoftNms) \
  PYDET_PROBLEM(TaskAligned)
// clang-format on
