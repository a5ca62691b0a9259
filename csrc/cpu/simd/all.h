// The kernels of this folder are compiled once for each instruction set, so all that they define is in
// anonymous namespaces. Each file adds overloads of `run`.
#pragma once

#include "cpu/simd/iou.h"
#include "cpu/simd/match.h"
#include "cpu/simd/nms.h"
#include "cpu/simd/roi_align.h"
#include "cpu/simd/roi_pool.h"
#include "cpu/simd/roi_pool_backward.h"
#include "cpu/simd/soft_nms.h"
