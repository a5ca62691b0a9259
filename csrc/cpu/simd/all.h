// The kernels of this folder are compiled once for each instruction set, so all that they define is in
// anonymous namespaces. Each file adds overloads of `run`, whose problems are listed in cpu/problems.h.
#pragma once

#include "cpu/simd/assignment.h"
#include "cpu/simd/bipartite.h"
#include "cpu/simd/merging.h"
#include "cpu/simd/paired.h"
#include "cpu/simd/roi_align.h"
#include "cpu/simd/roi_pool.h"
#include "cpu/simd/roi_pool_backward.h"
#include "cpu/simd/wide.h"
