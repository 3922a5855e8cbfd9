// Device mathematics. The fast, approximate functions are as exact here as the C library's.
#pragma once

#include <attnlab/c_math.h>

#include "language.h"

namespace attnlab_cuda {

template <class T>
EMULATED auto rsqrt(T x) {
  return 1 / ::sqrt(x);
}
EMULATED float rsqrtf(float x) { return 1 / ::sqrtf(x); }
EMULATED float exp10f(float x) { return ::powf(10, x); }
EMULATED void sincosf(float x, float* sine, float* cosine) {
  *sine = ::sinf(x), *cosine = ::cosf(x);
}
EMULATED float sinpif(float x) { return ::sin(M_PI * ::fmod(double(x), 2)); }
EMULATED float cospif(float x) { return ::cos(M_PI * ::fmod(double(x), 2)); }

// A GPU clamps a value that the integer cannot hold.
template <class T>
EMULATED T saturated(double whole, double low, double high) {
  return whole != whole ? 0 : T(::fmin(::fmax(whole, low), high));
}

}  // namespace attnlab_cuda

// Macros, because some C libraries declare these names for themselves.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __powf powf
#define __exp10f exp10f
#define __sincosf sincosf
#define sincosf(...) attnlab_cuda::sincosf(__VA_ARGS__)
#define exp10f(x) attnlab_cuda::exp10f(x)
#define rsqrt(x) attnlab_cuda::rsqrt(x)
#define rsqrtf(x) attnlab_cuda::rsqrtf(x)
#define sinpif(x) attnlab_cuda::sinpif(x)
#define cospif(x) attnlab_cuda::cospif(x)

EMULATED float rcbrtf(float x) { return 1 / cbrtf(x); }
EMULATED float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
EMULATED float rnorm3df(float x, float y, float z) { return 1 / norm3df(x, y, z); }
EMULATED void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x), *cosine = cospif(x);
}
EMULATED float normcdff(float x) { return 0.5f * erfcf(-x * float(M_SQRT1_2)); }
EMULATED float fdividef(float a, float b) { return a / b; }
EMULATED float __fdividef(float a, float b) { return a / b; }
EMULATED float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
EMULATED float __fadd_rn(float a, float b) { return a + b; }
EMULATED float __fsub_rn(float a, float b) { return a - b; }
EMULATED float __fmul_rn(float a, float b) { return a * b; }
EMULATED float __fdiv_rn(float a, float b) { return a / b; }
EMULATED float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
EMULATED float __frcp_rn(float x) { return 1 / x; }
EMULATED float __fsqrt_rn(float x) { return sqrtf(x); }
EMULATED float __frsqrt_rn(float x) { return 1 / sqrt(double(x)); }
EMULATED double __dadd_rn(double a, double b) { return a + b; }
EMULATED double __dmul_rn(double a, double b) { return a * b; }
EMULATED double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define EMULATED_ROUNDING(mode, round)                                   \
  EMULATED int __float2int_##mode(float x) {                             \
    return attnlab_cuda::saturated<int>(round(x), INT32_MIN, INT32_MAX); \
  }                                                                      \
  EMULATED int __double2int_##mode(double x) {                           \
    return attnlab_cuda::saturated<int>(round(x), INT32_MIN, INT32_MAX); \
  }                                                                      \
  EMULATED unsigned __float2uint_##mode(float x) {                       \
    return attnlab_cuda::saturated<unsigned>(round(x), 0, UINT32_MAX);   \
  }
EMULATED_ROUNDING(rn, nearbyint)
EMULATED_ROUNDING(rz, trunc)
EMULATED_ROUNDING(rd, floor)
EMULATED_ROUNDING(ru, ceil)
EMULATED float __int2float_rn(int x) { return x; }
EMULATED float __uint2float_rn(unsigned x) { return x; }
EMULATED float __double2float_rn(double x) { return x; }

#define EMULATED_CAST(name, To, From) \
  EMULATED To name(From x) { return attnlab_cuda::bits_as<To>(x); }
EMULATED_CAST(__float_as_int, int, float)
EMULATED_CAST(__float_as_uint, unsigned, float)
EMULATED_CAST(__int_as_float, float, int)
EMULATED_CAST(__uint_as_float, float, unsigned)
EMULATED_CAST(__double_as_longlong, long long, double)
EMULATED_CAST(__longlong_as_double, double, long long)

EMULATED int __popc(unsigned x) { return __builtin_popcount(x); }
EMULATED int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMULATED int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMULATED int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
EMULATED int __ffs(int x) { return __builtin_ffs(x); }
EMULATED int __ffsll(long long x) { return __builtin_ffsll(x); }
EMULATED unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
EMULATED int __mulhi(int a, int b) { return int64_t{a} * b >> 32; }
EMULATED unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
EMULATED unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
EMULATED int __mul24(int a, int b) {
  return int64_t{int(unsigned(a) << 8) >> 8} * (int(unsigned(b) << 8) >> 8);
}

// The same overloads as CUDA's, so that min(int, int64_t) is as ambiguous here as it is there.
#define EMULATED_ORDER(Result, A, B)                                      \
  EMULATED Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
  EMULATED Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EMULATED_INTEGER_ORDER(T)                    \
  EMULATED_ORDER(T, T, T)                            \
  EMULATED_ORDER(unsigned T, unsigned T, unsigned T) \
  EMULATED_ORDER(unsigned T, unsigned T, T)          \
  EMULATED_ORDER(unsigned T, T, unsigned T)
#define EMULATED_REAL_ORDER(Result, A, B)              \
  EMULATED Result min(A a, B b) { return fmin(a, b); } \
  EMULATED Result max(A a, B b) { return fmax(a, b); }
EMULATED_INTEGER_ORDER(int)
EMULATED_INTEGER_ORDER(long)
EMULATED_INTEGER_ORDER(long long)
EMULATED_REAL_ORDER(float, float, float)
EMULATED_REAL_ORDER(double, double, double)
EMULATED_REAL_ORDER(double, float, double)
EMULATED_REAL_ORDER(double, double, float)

// Caches are not modelled, so each hint is a plain access.
#define EMULATED_LOAD(name)           \
  template <class T>                  \
  EMULATED T name(const T* address) { \
    return *address;                  \
  }
#define EMULATED_STORE(name)                                    \
  template <class T>                                            \
  EMULATED void name(T* address, std::common_type_t<T> value) { \
    *address = value;                                           \
  }
EMULATED_LOAD(__ldg)
EMULATED_LOAD(__ldca)
EMULATED_LOAD(__ldcg)
EMULATED_LOAD(__ldcs)
EMULATED_STORE(__stcg)
EMULATED_STORE(__stcs)

[[noreturn]] EMULATED void __trap() { attnlab_cuda_assert_fail(nullptr, "", 0); }
