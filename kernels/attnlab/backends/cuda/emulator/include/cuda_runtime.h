// The emulator's stand-in for CUDA's headers. Like nvcc, the build includes it unasked.
#pragma once

// emulator/rewrite.py deals with these words after the preprocessor, so they expand to themselves.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__
#define __forceinline__ inline
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CUDART_VERSION 13000

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulated/api.h"
#include "emulated/atomics.h"
#include "emulated/intrinsics.h"
#include "emulated/language.h"
#include "emulated/ptx.h"
#include "emulated/warps.h"
