#pragma once
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#include "cuda_fp16.h"

EMULATED_NARROW_TYPES(__nv_bfloat16, __nv_bfloat162, 8, attnlab_cuda_widen_bfloat16)
EMULATED_NARROW_ARITHMETIC(__nv_bfloat16, __nv_bfloat162)
EMULATED_NARROW_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16, bfloat162)

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
