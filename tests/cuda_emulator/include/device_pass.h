// Precedes every .cu file, and makes it compile as in nvcc's pass for an sm_80 device.
#pragma once

#include <cuda_runtime.h>
// Read before __CUDA_ARCH__ is defined, these keep their portable conversions.
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#define __CUDA_ARCH__ 800
