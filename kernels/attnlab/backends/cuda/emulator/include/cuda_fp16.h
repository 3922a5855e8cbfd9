#pragma once
#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__

#include "emulated/narrow.h"

EMULATED_NARROW_TYPES(__half, __half2, 5, attnlab_cuda_widen_half)
EMULATED_NARROW_ARITHMETIC(__half, __half2)
EMULATED_NARROW_CONVERSIONS(__half, __half2, half, half2)

using half = __half;
using half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
