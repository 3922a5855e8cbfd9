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
#define __builtin_align__(bytes) __align__(bytes)
#define __maxnreg__(registers)
#define __inline_hint__
#define __nv_pure__
#define CUDART_CB
#define CUDARTAPI
#define CUDART_VERSION 13000

// Helper headers test these to learn which of CUDA's headers came before them.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define __DEVICE_TYPES_H__
#define __VECTOR_TYPES_H__
#define __VECTOR_FUNCTIONS_H__
#define __HOST_DEFINES_H__

#ifdef __CUDACC__
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 88
#define __CUDA_ARCH_LIST__ 800
#endif

#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>

#include "emulated/api_hints.h"

// A .cpp file has only the host's side, and may define min, max or rsqrtf for itself.
#ifdef __CUDACC__
#include "emulated/atomics.h"
#include "emulated/contraction.h"
#include "emulated/intrinsics.h"
#include "emulated/language.h"
#include "emulated/ptx.h"
#include "emulated/warps.h"
#endif
