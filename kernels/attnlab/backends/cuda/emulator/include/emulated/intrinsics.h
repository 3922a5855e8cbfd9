// Device mathematics. The fast, approximate functions are as exact here as the C library's.
#pragma once

#include <attnlab/c_math.h>

#include <limits>

#include "integers.h"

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

EMULATED double sinpi(double x) { return ::sin(M_PI * ::fmod(x, 2)); }
EMULATED double cospi(double x) { return ::cos(M_PI * ::fmod(x, 2)); }

// A GPU clamps a value that the integer cannot hold.
template <class T>
EMULATED T saturated(double whole) {
  constexpr T low = std::numeric_limits<T>::min(), high = std::numeric_limits<T>::max();
  return whole != whole ? 0 : whole <= low ? low : whole >= high ? high : T(whole);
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
#define sinpif(x) attnlab_cuda::sinpif(x)
#define cospif(x) attnlab_cuda::cospif(x)
#define sinpi(x) attnlab_cuda::sinpi(x)
#define cospi(x) attnlab_cuda::cospi(x)
#ifdef __CUDACC__
#define rsqrt(x) attnlab_cuda::rsqrt(x)
#define rsqrtf(x) attnlab_cuda::rsqrtf(x)
#endif

EMULATED float rcbrtf(float x) { return 1 / cbrtf(x); }
EMULATED float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
EMULATED float rnorm3df(float x, float y, float z) { return 1 / norm3df(x, y, z); }
EMULATED void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x), *cosine = cospif(x);
}
EMULATED float normcdff(float x) { return 0.5f * erfcf(-x * float(M_SQRT1_2)); }
EMULATED double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
EMULATED double erfcinv(double y) { return attnlab_cuda_erfcinv(y); }
EMULATED double erfinv(double y) { return fabs(y) < 1e-6 ? y / M_2_SQRTPI : erfcinv(1 - y); }
EMULATED double normcdfinv(double p) { return -M_SQRT2 * erfcinv(2 * p); }
EMULATED float erfcinvf(float y) { return erfcinv(y); }
EMULATED float erfinvf(float y) { return erfinv(y); }
EMULATED float normcdfinvf(float p) { return normcdfinv(p); }
EMULATED double rcbrt(double x) { return 1 / cbrt(x); }
EMULATED double rhypot(double x, double y) { return 1 / hypot(x, y); }
EMULATED float rhypotf(float x, float y) { return 1 / hypotf(x, y); }
EMULATED double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
EMULATED double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
EMULATED float norm4df(float x, float y, float z, float w) { return hypotf(norm3df(x, y, z), w); }
EMULATED float rnorm4df(float x, float y, float z, float w) { return 1 / norm4df(x, y, z, w); }
EMULATED float normf(int count, const float* x) {
  double sum = 0;
  while (count--) sum = hypot(sum, double(x[count]));
  return sum;
}
EMULATED float rnormf(int count, const float* x) { return 1 / normf(count, x); }
EMULATED void sincospi(double x, double* sine, double* cosine) {
  *sine = sinpi(x), *cosine = cospi(x);
}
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
EMULATED double __dsub_rn(double a, double b) { return a - b; }
EMULATED double __ddiv_rn(double a, double b) { return a / b; }
EMULATED double __drcp_rn(double x) { return 1 / x; }
EMULATED double __dsqrt_rn(double x) { return sqrt(x); }
EMULATED double __dmul_rn(double a, double b) { return a * b; }
EMULATED double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define EMULATED_DIRECTED(Real, add, sub, mul, div, rcp, sqrt, fma, mode) \
  EMULATED Real add##mode(Real a, Real b) {                               \
    return attnlab_cuda_directed(#mode, '+', a, 1, b, sizeof a);          \
  }                                                                       \
  EMULATED Real sub##mode(Real a, Real b) { return add##mode(a, -b); }    \
  EMULATED Real mul##mode(Real a, Real b) {                               \
    return attnlab_cuda_directed(#mode, '*', a, b, 0, sizeof a);          \
  }                                                                       \
  EMULATED Real div##mode(Real a, Real b) {                               \
    return attnlab_cuda_directed(#mode, '/', a, b, 0, sizeof a);          \
  }                                                                       \
  EMULATED Real rcp##mode(Real x) { return div##mode(1, x); }             \
  EMULATED Real sqrt##mode(Real x) {                                      \
    return attnlab_cuda_directed(#mode, 'r', x, 0, 0, sizeof x);          \
  }                                                                       \
  EMULATED Real fma##mode(Real a, Real b, Real c) {                       \
    return attnlab_cuda_directed(#mode, '+', a, b, c, sizeof a);          \
  }
#define EMULATED_DIRECTION(mode)                                                                 \
  EMULATED_DIRECTED(float, __fadd_, __fsub_, __fmul_, __fdiv_, __frcp_, __fsqrt_, __fmaf_, mode) \
  EMULATED_DIRECTED(double, __dadd_, __dsub_, __dmul_, __ddiv_, __drcp_, __dsqrt_, __fma_, mode) \
  EMULATED float __double2float_##mode(double x) {                                               \
    return attnlab_cuda_directed(#mode, '*', x, 1, 0, 4);                                        \
  }                                                                                              \
  EMULATED float __int2float_##mode(int x) { return __double2float_##mode(x); }                  \
  EMULATED float __uint2float_##mode(unsigned x) { return __double2float_##mode(x); }
EMULATED_DIRECTION(rz)
EMULATED_DIRECTION(rd)
EMULATED_DIRECTION(ru)

#define EMULATED_ROUNDING(mode, round)                                                          \
  EMULATED int __float2int_##mode(float x) { return attnlab_cuda::saturated<int>(round(x)); }   \
  EMULATED int __double2int_##mode(double x) { return attnlab_cuda::saturated<int>(round(x)); } \
  EMULATED unsigned __float2uint_##mode(float x) {                                              \
    return attnlab_cuda::saturated<unsigned>(round(x));                                         \
  }                                                                                             \
  EMULATED unsigned __double2uint_##mode(double x) {                                            \
    return attnlab_cuda::saturated<unsigned>(round(x));                                         \
  }                                                                                             \
  EMULATED long long __float2ll_##mode(float x) {                                               \
    return attnlab_cuda::saturated<long long>(round(x));                                        \
  }                                                                                             \
  EMULATED long long __double2ll_##mode(double x) {                                             \
    return attnlab_cuda::saturated<long long>(round(x));                                        \
  }                                                                                             \
  EMULATED unsigned long long __double2ull_##mode(double x) {                                   \
    return attnlab_cuda::saturated<unsigned long long>(round(x));                               \
  }                                                                                             \
  EMULATED unsigned long long __float2ull_##mode(float x) {                                     \
    return attnlab_cuda::saturated<unsigned long long>(round(x));                               \
  }
EMULATED_ROUNDING(rn, nearbyint)
EMULATED_ROUNDING(rz, trunc)
EMULATED_ROUNDING(rd, floor)
EMULATED_ROUNDING(ru, ceil)
EMULATED float __int2float_rn(int x) { return x; }
EMULATED float __uint2float_rn(unsigned x) { return x; }
EMULATED float __ll2float_rn(long long x) { return x; }
EMULATED float __ull2float_rn(unsigned long long x) { return x; }
EMULATED double __int2double_rn(int x) { return x; }
EMULATED double __uint2double_rn(unsigned x) { return x; }
EMULATED double __ull2double_rn(unsigned long long x) { return x; }
EMULATED double __ll2double_rn(long long x) { return x; }
EMULATED float __double2float_rn(double x) { return x; }

#define EMULATED_CAST(name, To, From) \
  EMULATED To name(From x) { return attnlab_cuda::bits_as<To>(x); }
EMULATED_CAST(__float_as_int, int, float)
EMULATED_CAST(__float_as_uint, unsigned, float)
EMULATED_CAST(__int_as_float, float, int)
EMULATED_CAST(__uint_as_float, float, unsigned)
EMULATED_CAST(__double_as_longlong, long long, double)
EMULATED_CAST(__longlong_as_double, double, long long)

EMULATED int __double2loint(double x) { return __double_as_longlong(x); }
EMULATED int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
EMULATED double __hiloint2double(int high, int low) {
  return __longlong_as_double(uint64_t(high) << 32 | unsigned(low));
}

#ifdef __CUDACC__  // a .cpp file that includes cuda_fp16.h may have its own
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
EMULATED unsigned umin(unsigned a, unsigned b) { return min(a, b); }
EMULATED unsigned umax(unsigned a, unsigned b) { return max(a, b); }
EMULATED unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
EMULATED unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }
EMULATED long long llmin(long long a, long long b) { return min(a, b); }
EMULATED long long llmax(long long a, long long b) { return max(a, b); }
#endif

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
EMULATED_LOAD(__ldlu)
EMULATED_LOAD(__ldcv)
EMULATED_STORE(__stwb)
EMULATED_STORE(__stwt)
EMULATED_STORE(__stcg)
EMULATED_STORE(__stcs)

#ifndef __clang__
EMULATED void __builtin_assume(bool) {}
#endif
EMULATED void __assume(bool) {}

[[noreturn]] EMULATED void __trap() { attnlab_cuda_assert_fail(nullptr, "", 0); }
