// What half and __nv_bfloat16 have in common. Each operation is done in double and rounded once.
#pragma once

#include "atomics.h"
#include "intrinsics.h"
#include "warps.h"

#define EMULATED_NARROW_TYPES(T, T2, exponent_bits, widen)                                       \
  struct T##_raw {                                                                               \
    unsigned short x;                                                                            \
  };                                                                                             \
  struct T {                                                                                     \
    uint16_t __x;                                                                                \
    T() = default;                                                                               \
    constexpr T(T##_raw raw) : __x(raw.x) {}                                                     \
    EMULATED operator T##_raw() const { return {__x}; }                                          \
    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>              \
    EMULATED T(Number x) : __x(attnlab_cuda_narrow(x, exponent_bits)) {}                         \
    EMULATED T(double x, const char* mode) : __x(attnlab_cuda_narrow(x, exponent_bits, mode)) {} \
    EMULATED operator float() const { return widen(__x); }                                       \
  };                                                                                             \
  struct alignas(4) T2 {                                                                         \
    T x, y;                                                                                      \
    T2() = default;                                                                              \
    EMULATED_COPY(T2)                                                                            \
    EMULATED T2(T x, T y) : x(x), y(y) {}                                                        \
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

#define EMULATED_NARROW_TEST(T, T2, name, truth)                                                 \
  EMULATED bool __h##name(T a, T b) {                                                            \
    const float x = a, y = b;                                                                    \
    return truth;                                                                                \
  }                                                                                              \
  EMULATED T2 __h##name##2(T2 a, T2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }    \
  EMULATED bool __hb##name##2(T2 a, T2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  EMULATED unsigned __h##name##2_mask(T2 a, T2 b) {                                              \
    return 0xffffu * __h##name(a.x, b.x) | 0xffff0000u * __h##name(a.y, b.y);                    \
  }

// The form with a u is true of a NaN, and the other false.
#define EMULATED_NARROW_COMPARISON(T, T2, op, name)                    \
  EMULATED_NARROW_TEST(T, T2, name, x == x && y == y && x op y)        \
  EMULATED_NARROW_TEST(T, T2, name##u, x != x || y != y || x op y)     \
  EMULATED bool operator op(T a, T b) { return float(a) op float(b); } \
  EMULATED bool operator op(T2 a, T2 b) { return a.x op b.x && a.y op b.y; }

#define EMULATED_NARROW_FMA(T, T2, suffix, low, high)                      \
  EMULATED T __hfma##suffix(T a, T b, T c) {                               \
    return fmin(fmax(fma(double(a), double(b), double(c)), low), high);    \
  }                                                                        \
  EMULATED T2 __hfma2##suffix(T2 a, T2 b, T2 c) {                          \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; \
  }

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
  EMULATED_NARROW_COMPARISON(T, T2, ==, eq)                                                        \
  EMULATED_NARROW_COMPARISON(T, T2, <, lt)                                                         \
  EMULATED_NARROW_COMPARISON(T, T2, <=, le)                                                        \
  EMULATED_NARROW_COMPARISON(T, T2, >, gt)                                                         \
  EMULATED_NARROW_COMPARISON(T, T2, >=, ge)                                                        \
  EMULATED_NARROW_COMPARISON(T, T2, !=, ne)                                                        \
  EMULATED_NARROW_BINARY(T, T2, __hadd_sat, __hadd2_sat, fmin(fmax(x + y, 0), 1))                  \
  EMULATED_NARROW_BINARY(T, T2, __hsub_sat, __hsub2_sat, fmin(fmax(x - y, 0), 1))                  \
  EMULATED_NARROW_BINARY(T, T2, __hmul_sat, __hmul2_sat, fmin(fmax(x* y, 0), 1))                   \
  EMULATED_NARROW_BINARY(T, T2, __hmax_nan, __hmax2_nan, x > y || x != x ? x : y)                  \
  EMULATED_NARROW_BINARY(T, T2, __hmin_nan, __hmin2_nan, x < y || x != x ? x : y)                  \
  EMULATED_NARROW_UNARY(T, T2, htanh_approx, h2tanh_approx, tanh(x))                               \
  EMULATED_NARROW_FMA(T, T2, _sat, 0, 1)                                                           \
  EMULATED_NARROW_FMA(T, T2, _relu, 0, INFINITY)                                                   \
  EMULATED T2 __hisnan2(T2 a) { return __hneu2(a, a); }                                            \
  EMULATED T& operator++(T& a) { return a += T(1); }                                               \
  EMULATED T& operator--(T& a) { return a -= T(1); }                                               \
  EMULATED T operator++(T& a, int) { return std::exchange(a, a + T(1)); }                          \
  EMULATED T operator--(T& a, int) { return std::exchange(a, a - T(1)); }                          \
  EMULATED T2 operator+(T2 a) { return a; }                                                        \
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

#define EMULATED_NARROW_INTEGER(T, name, mode, round, Integer, spelt)               \
  EMULATED T __##spelt##2##name##_##mode(Integer x) { return T(double(x), #mode); } \
  EMULATED Integer __##name##2##spelt##_##mode(T x) {                               \
    return attnlab_cuda::saturated<Integer>(round(float(x)));                       \
  }
#define EMULATED_NARROW_ROUNDING(T, name, mode, round)                  \
  EMULATED T __float2##name##_##mode(float x) { return T(x, #mode); }   \
  EMULATED_NARROW_INTEGER(T, name, mode, round, signed char, char)      \
  EMULATED_NARROW_INTEGER(T, name, mode, round, unsigned char, uchar)   \
  EMULATED_NARROW_INTEGER(T, name, mode, round, short, short)           \
  EMULATED_NARROW_INTEGER(T, name, mode, round, unsigned short, ushort) \
  EMULATED_NARROW_INTEGER(T, name, mode, round, int, int)               \
  EMULATED_NARROW_INTEGER(T, name, mode, round, unsigned, uint)         \
  EMULATED_NARROW_INTEGER(T, name, mode, round, long long, ll)          \
  EMULATED_NARROW_INTEGER(T, name, mode, round, unsigned long long, ull)

// `name` and `pair` are how the conversions spell the two types: half and half2, for one.
#define EMULATED_NARROW_CONVERSIONS(T, T2, name, pair)                  \
  EMULATED T __float2##name(float x) { return x; }                      \
  EMULATED_NARROW_ROUNDING(T, name, rn, nearbyint)                      \
  EMULATED_NARROW_ROUNDING(T, name, rz, trunc)                          \
  EMULATED_NARROW_ROUNDING(T, name, rd, floor)                          \
  EMULATED_NARROW_ROUNDING(T, name, ru, ceil)                           \
  EMULATED T __double2##name(double x) { return x; }                    \
  EMULATED T2 __low2##pair(T2 v) { return {v.x, v.x}; }                 \
  EMULATED T2 __high2##pair(T2 v) { return {v.y, v.y}; }                \
  EMULATED T2 __lows2##pair(T2 a, T2 b) { return {a.x, b.x}; }          \
  EMULATED T2 __highs2##pair(T2 a, T2 b) { return {a.y, b.y}; }         \
  EMULATED float __##name##2float(T x) { return x; }                    \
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
