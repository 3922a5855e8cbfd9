// What half and __nv_bfloat16 have in common. Each operation is done in double and rounded once.
#pragma once

#include "atomics.h"
#include "intrinsics.h"
#include "warps.h"

#define EMULATED_NARROW_TYPES(T, T2, exponent_bits, widen)                          \
  struct T##_raw {                                                                  \
    unsigned short x;                                                               \
  };                                                                                \
  struct T {                                                                        \
    uint16_t __x;                                                                   \
    T() = default;                                                                  \
    constexpr T(T##_raw raw) : __x(raw.x) {}                                        \
    EMULATED operator T##_raw() const { return {__x}; }                             \
    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>> \
    EMULATED T(Number x) : __x(attnlab_cuda_narrow(x, exponent_bits)) {}            \
    EMULATED operator float() const { return widen(__x); }                          \
  };                                                                                \
  struct alignas(4) T2 {                                                            \
    T x, y;                                                                         \
    T2() = default;                                                                 \
    EMULATED_COPY(T2)                                                               \
    EMULATED T2(T x, T y) : x(x), y(y) {}                                           \
  };

#define EMULATED_NARROW_UNARY(T, T2, name, name2, value) \
  EMULATED T name(T a) {                                 \
    const double x = float(a);                           \
    return value;                                        \
  }                                                      \
  EMULATED T2 name2(T2 a) { return {name(a.x), name(a.y)}; }

#define EMULATED_NARROW_BINARY(T, T2, name, name2, value) \
  EMULATED T name(T a, T b) {                             \
    const double x = float(a), y = float(b);              \
    return value;                                         \
  }                                                       \
  EMULATED T2 name2(T2 a, T2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }

#define EMULATED_NARROW_OPERATOR(T, T2, op, name, name2)          \
  EMULATED_NARROW_BINARY(T, T2, name, name2, x op y)              \
  EMULATED T operator op(T a, T b) { return name(a, b); }         \
  EMULATED T2 operator op(T2 a, T2 b) { return name2(a, b); }     \
  EMULATED T& operator op## = (T & a, T b) { return a = a op b; } \
  EMULATED T2& operator op## = (T2 & a, T2 b) { return a = a op b; }

#define EMULATED_NARROW_COMPARISON(T, T2, op, name)                                                \
  EMULATED T2 name##2(T2 a, T2 b) { return {float(a.x) op float(b.x), float(a.y) op float(b.y)}; } \
  EMULATED bool name(T a, T b) { return float(a) op float(b); }                                    \
  EMULATED bool operator op(T a, T b) { return name(a, b); }

#define EMULATED_NARROW_ARITHMETIC(T, T2)                                                          \
  EMULATED_NARROW_OPERATOR(T, T2, +, __hadd, __hadd2)                                              \
  EMULATED_NARROW_OPERATOR(T, T2, -, __hsub, __hsub2)                                              \
  EMULATED_NARROW_OPERATOR(T, T2, *, __hmul, __hmul2)                                              \
  EMULATED_NARROW_OPERATOR(T, T2, /, __hdiv, __h2div)                                              \
  EMULATED_NARROW_BINARY(T, T2, __hmax, __hmax2, fmax(x, y))                                       \
  EMULATED_NARROW_BINARY(T, T2, __hmin, __hmin2, fmin(x, y))                                       \
  EMULATED_NARROW_UNARY(T, T2, __hneg, __hneg2, -x)                                                \
  EMULATED_NARROW_UNARY(T, T2, __habs, __habs2, fabs(x))                                           \
  EMULATED_NARROW_UNARY(T, T2, hexp, h2exp, exp(x))                                                \
  EMULATED_NARROW_UNARY(T, T2, hexp2, h2exp2, exp2(x))                                             \
  EMULATED_NARROW_UNARY(T, T2, hlog, h2log, log(x))                                                \
  EMULATED_NARROW_UNARY(T, T2, hlog2, h2log2, log2(x))                                             \
  EMULATED_NARROW_UNARY(T, T2, hsin, h2sin, sin(x))                                                \
  EMULATED_NARROW_UNARY(T, T2, hcos, h2cos, cos(x))                                                \
  EMULATED_NARROW_UNARY(T, T2, htanh, h2tanh, tanh(x))                                             \
  EMULATED_NARROW_UNARY(T, T2, hsqrt, h2sqrt, sqrt(x))                                             \
  EMULATED_NARROW_UNARY(T, T2, hrsqrt, h2rsqrt, 1 / sqrt(x))                                       \
  EMULATED_NARROW_UNARY(T, T2, hrcp, h2rcp, 1 / x)                                                 \
  EMULATED_NARROW_UNARY(T, T2, hfloor, h2floor, floor(x))                                          \
  EMULATED_NARROW_UNARY(T, T2, hceil, h2ceil, ceil(x))                                             \
  EMULATED_NARROW_UNARY(T, T2, htrunc, h2trunc, trunc(x))                                          \
  EMULATED_NARROW_UNARY(T, T2, hrint, h2rint, nearbyint(x))                                        \
  EMULATED_NARROW_UNARY(T, T2, hlog10, h2log10, log10(x))                                          \
  EMULATED_NARROW_UNARY(T, T2, hexp10, h2exp10, pow(10, x))                                        \
  EMULATED_NARROW_BINARY(T, T2, __hadd_rn, __hadd2_rn, x + y)                                      \
  EMULATED_NARROW_BINARY(T, T2, __hsub_rn, __hsub2_rn, x - y)                                      \
  EMULATED_NARROW_BINARY(T, T2, __hmul_rn, __hmul2_rn, x* y)                                       \
  EMULATED_NARROW_COMPARISON(T, T2, ==, __heq)                                                     \
  EMULATED_NARROW_COMPARISON(T, T2, <, __hlt)                                                      \
  EMULATED_NARROW_COMPARISON(T, T2, <=, __hle)                                                     \
  EMULATED_NARROW_COMPARISON(T, T2, >, __hgt)                                                      \
  EMULATED_NARROW_COMPARISON(T, T2, >=, __hge)                                                     \
  EMULATED bool __hne(T a, T b) { return a < b || a > b; }                                         \
  EMULATED bool operator!=(T a, T b) { return !(a == b); }                                         \
  EMULATED bool operator==(T2 a, T2 b) { return a.x == b.x && a.y == b.y; }                        \
  EMULATED bool operator!=(T2 a, T2 b) { return !(a == b); }                                       \
  EMULATED T operator+(T a) { return a; }                                                          \
  EMULATED T operator-(T a) { return __hneg(a); }                                                  \
  EMULATED T2 operator-(T2 a) { return __hneg2(a); }                                               \
  EMULATED bool __hisnan(T a) { return isnan(float(a)); }                                          \
  EMULATED int __hisinf(T a) { return !isinf(float(a)) ? 0 : float(a) > 0 ? 1 : -1; }              \
  EMULATED T __hfma(T a, T b, T c) { return fma(double(a), double(b), double(c)); }                \
  EMULATED T2 __hfma2(T2 a, T2 b, T2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  EMULATED_SHUFFLES(T)                                                                             \
  EMULATED_SHUFFLES(T2)                                                                            \
  EMULATED_ATOMIC(atomicAdd, T, old + x)                                                           \
  EMULATED_ATOMIC(atomicAdd, T2, old + x)

// `name` and `pair` are how the conversions spell the two types: half and half2, for one.
#define EMULATED_NARROW_CONVERSIONS(T, T2, name, pair)                  \
  EMULATED T __float2##name(float x) { return x; }                      \
  EMULATED T __float2##name##_rn(float x) { return x; }                 \
  EMULATED T __double2##name(double x) { return x; }                    \
  EMULATED T __int2##name##_rn(int x) { return x; }                     \
  EMULATED T __uint2##name##_rn(unsigned x) { return x; }               \
  EMULATED T __short2##name##_rn(short x) { return x; }                 \
  EMULATED T __ushort2##name##_rn(unsigned short x) { return x; }       \
  EMULATED T __ll2##name##_rn(long long x) { return x; }                \
  EMULATED T2 __low2##pair(T2 v) { return {v.x, v.x}; }                 \
  EMULATED T2 __high2##pair(T2 v) { return {v.y, v.y}; }                \
  EMULATED T2 __lows2##pair(T2 a, T2 b) { return {a.x, b.x}; }          \
  EMULATED T2 __highs2##pair(T2 a, T2 b) { return {a.y, b.y}; }         \
  EMULATED float __##name##2float(T x) { return x; }                    \
  EMULATED int __##name##2int_rn(T x) { return __float2int_rn(x); }     \
  EMULATED int __##name##2int_rz(T x) { return __float2int_rz(x); }     \
  EMULATED T2 make_##pair(T x, T y) { return {x, y}; }                  \
  EMULATED T2 __halves2##pair(T x, T y) { return {x, y}; }              \
  EMULATED T2 __##name##2##pair(T x) { return {x, x}; }                 \
  EMULATED T2 __float2##pair##_rn(float x) { return {x, x}; }           \
  EMULATED T2 __floats2##pair##_rn(float x, float y) { return {x, y}; } \
  EMULATED T2 __float22##pair##_rn(float2 v) { return {v.x, v.y}; }     \
  EMULATED float2 __##pair##2float2(T2 v) { return {v.x, v.y}; }        \
  EMULATED T __low2##name(T2 v) { return v.x; }                         \
  EMULATED T __high2##name(T2 v) { return v.y; }                        \
  EMULATED float __low2float(T2 v) { return v.x; }                      \
  EMULATED float __high2float(T2 v) { return v.y; }                     \
  EMULATED T2 __lowhigh2highlow(T2 v) { return {v.y, v.x}; }            \
  EMULATED_CAST(__##name##_as_ushort, unsigned short, T)                \
  EMULATED_CAST(__##name##_as_short, short, T)                          \
  EMULATED_CAST(__ushort_as_##name, T, unsigned short)                  \
  EMULATED_CAST(__short_as_##name, T, short)
