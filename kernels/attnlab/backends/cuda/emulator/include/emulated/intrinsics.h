// Device mathematics. The fast, approximate functions are as exact here as the C library's.
#pragma once

#include <attnlab/c_math.h>

#include <limits>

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
EMULATED double __dsub_rn(double a, double b) { return a - b; }
EMULATED double __ddiv_rn(double a, double b) { return a / b; }
EMULATED double __drcp_rn(double x) { return 1 / x; }
EMULATED double __dsqrt_rn(double x) { return sqrt(x); }
EMULATED double __dmul_rn(double a, double b) { return a * b; }
EMULATED double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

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
EMULATED unsigned long long __brevll(unsigned long long x) {
  return uint64_t{__brev(x)} << 32 | __brev(x >> 32);
}
// The position of the nth set bit, counted up from `base`, or down if n is negative.
EMULATED unsigned __fns(unsigned mask, unsigned base, int n) {
  if (n == 0) return mask >> base & 1 ? base : ~0u;
  for (const int step = n > 0 ? 1 : -1; base < 32; base += step) {
    if (mask >> base & 1 && (n -= step) == 0) return base;
  }
  return ~0u;
}
EMULATED unsigned __byte_perm(unsigned a, unsigned b, unsigned selectors) {
  unsigned result = 0;
  for (int n = 0; n < 4; ++n)
    result |= ((uint64_t{b} << 32 | a) >> 8 * (selectors >> 4 * n & 7) & 0xff) << 8 * n;
  return result;
}
EMULATED unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t{high} << 32 | low) << by % 32 >> 32;
}
EMULATED unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t{high} << 32 | low) >> by % 32;
}
EMULATED int __dp4a(int a, int b, int sum) {
  for (int n = 0; n < 32; n += 8) sum += int8_t(a >> n) * int8_t(b >> n);
  return sum;
}
EMULATED unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int n = 0; n < 32; n += 8) sum += uint8_t(a >> n) * uint8_t(b >> n);
  return sum;
}
EMULATED int __dp4a(char4 a, char4 b, int sum) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
EMULATED unsigned __sad(int a, int b, unsigned sum) {
  return sum + (a > b ? unsigned(a) - b : unsigned(b) - a);
}
EMULATED unsigned __usad(unsigned a, unsigned b, unsigned sum) {
  return sum + (a > b ? a - b : b - a);
}
EMULATED long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
EMULATED unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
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
EMULATED unsigned umin(unsigned a, unsigned b) { return min(a, b); }
EMULATED unsigned umax(unsigned a, unsigned b) { return max(a, b); }
EMULATED long long llmin(long long a, long long b) { return min(a, b); }
EMULATED long long llmax(long long a, long long b) { return max(a, b); }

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
