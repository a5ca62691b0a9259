// The kernels that are also compiled for AVX-512.
#pragma once

#include "cpu/simd/deformable.h"
#include "cpu/simd/focal.h"
#include "cpu/simd/iou.h"
#include "cpu/simd/match.h"
#include "cpu/simd/nms.h"
#include "cpu/simd/soft_nms.h"
