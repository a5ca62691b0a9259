// Everything that the kernels use and that must not be built for a particular instruction set.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#if defined(__x86_64__)
// GCC 12 warns of its own AVX-512 header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "common/roi.h"
#include "cpu/kernels.h"
#include "cpu/label_groups.h"
#include "cpu/memory.h"
#include "cpu/radix_sort.h"
#include "cpu/rois_by_image.h"
#include "cpu/shared_tasks.h"
#include "cpu/small_buffer.h"
