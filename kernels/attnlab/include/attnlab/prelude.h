// What every %%kernel cell can use without an #include.
#pragma once

#include <stdint.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#if __cplusplus >= 202002L
#include <span>
#endif

#include "c_math.h"
#include "options.h"
#include "view.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#else
#include <omp.h>

#include "lanes.h"
#include "vec.h"
#endif

// INSTANTIATE(f, float, double); names the types for which Python can call the template f.
#define INSTANTIATE(function, ...) static_assert(true)

namespace attnlab {

struct NotImplemented {};

// Marks the place in a stub where the answer goes.
#ifdef __NVCC__
[[noreturn]] __host__ __device__ inline void not_implemented() {
#ifdef __CUDA_ARCH__
  __trap();
  __builtin_unreachable();
#else
  throw NotImplemented{};
#endif
}
#else
[[noreturn]] inline void not_implemented() {
#ifdef __CUDACC__
  if (attnlab_cuda_on_device()) attnlab_cuda_not_implemented();
#endif
  throw NotImplemented{};
}
#endif

}  // namespace attnlab

using namespace attnlab;
