// Intrinsics on integers: on their bits, and on their bytes or halves side by side.
#pragma once

#include <limits>

#include "language.h"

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

EMULATED unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return by < 32 ? __funnelshift_l(low, high, by) : low;
}
EMULATED unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
  return by < 32 ? __funnelshift_r(low, high, by) : high;
}
EMULATED int __hadd(int a, int b) { return (int64_t{a} + b) >> 1; }
EMULATED int __rhadd(int a, int b) { return (int64_t{a} + b + 1) >> 1; }
EMULATED unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t{a} + b) >> 1; }
EMULATED unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t{a} + b + 1) >> 1; }
EMULATED int __dp2a_lo(int a, int b, int sum) {
  return sum + int16_t(a) * int8_t(b) + int16_t(a >> 16) * int8_t(b >> 8);
}
EMULATED int __dp2a_hi(int a, int b, int sum) { return __dp2a_lo(a, b >> 16, sum); }
EMULATED unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

namespace attnlab_cuda {

template <class Part>
EMULATED int clamped(int x) {
  constexpr int low = std::numeric_limits<Part>::min(), high = std::numeric_limits<Part>::max();
  return x < low ? low : x > high ? high : x;
}

}  // namespace attnlab_cuda

// `value` is in terms of x and y, which are one part of each operand.
#define EMULATED_PARTS(name, Part, value, ...)                   \
  EMULATED unsigned name(unsigned a, unsigned b __VA_ARGS__) {   \
    using P [[maybe_unused]] = Part;                             \
    unsigned result = 0;                                         \
    for (int at = 0; at < 32; at += 8 * sizeof(P)) {             \
      [[maybe_unused]] const int x = P(a >> at), y = P(b >> at); \
      result |= unsigned(std::make_unsigned_t<P>(value)) << at;  \
    }                                                            \
    return result;                                               \
  }
#define EMULATED_SIMD(name, sign, value, ...)             \
  EMULATED_PARTS(name##2, sign short, value, __VA_ARGS__) \
  EMULATED_PARTS(name##4, sign char, value, __VA_ARGS__)
#define EMULATED_SIMD_OF_EITHER_SIGN(name, value) \
  EMULATED_SIMD(name##s, signed, value, )         \
  EMULATED_SIMD(name##u, unsigned, value, )
#define EMULATED_SIMD_COMPARISON(name, op)              \
  EMULATED_SIMD_OF_EITHER_SIGN(__vcmp##name, -(x op y)) \
  EMULATED_SIMD_OF_EITHER_SIGN(__vset##name, x op y)

EMULATED_SIMD(__vabs, signed, x < 0 ? -x : x, = 0)
EMULATED_SIMD(__vneg, signed, -x, = 0)
EMULATED_SIMD(__vadd, signed, x + y, )
EMULATED_SIMD(__vsub, signed, x - y, )
EMULATED_SIMD(__vaddss, signed, attnlab_cuda::clamped<P>(x + y), )
EMULATED_SIMD(__vaddus, unsigned, attnlab_cuda::clamped<P>(x + y), )
EMULATED_SIMD(__vsubss, signed, attnlab_cuda::clamped<P>(x - y), )
EMULATED_SIMD(__vsubus, unsigned, attnlab_cuda::clamped<P>(x - y), )
EMULATED_SIMD(__vavgu, unsigned, (x + y + 1) / 2, )
EMULATED_SIMD(__vhaddu, unsigned, (x + y) / 2, )
EMULATED_SIMD(__vcmpeq, signed, -(x == y), )
EMULATED_SIMD(__vcmpne, signed, -(x != y), )
EMULATED_SIMD(__vseteq, signed, x == y, )
EMULATED_SIMD(__vsetne, signed, x != y, )
EMULATED_SIMD_OF_EITHER_SIGN(__vmin, x < y ? x : y)
EMULATED_SIMD_OF_EITHER_SIGN(__vmax, x > y ? x : y)
EMULATED_SIMD_OF_EITHER_SIGN(__vabsdiff, x > y ? x - y : y - x)
EMULATED_SIMD_COMPARISON(lt, <)
EMULATED_SIMD_COMPARISON(le, <=)
EMULATED_SIMD_COMPARISON(gt, >)
EMULATED_SIMD_COMPARISON(ge, >=)
EMULATED unsigned __vsadu4(unsigned a, unsigned b) {
  return __dp4a(__vabsdiffu4(a, b), 0x01010101u, 0u);
}
EMULATED unsigned __vsads4(unsigned a, unsigned b) {
  return __dp4a(__vabsdiffs4(a, b), 0x01010101u, 0u);
}
EMULATED unsigned __vsadu2(unsigned a, unsigned b) {
  return (__vabsdiffu2(a, b) & 0xffff) + (__vabsdiffu2(a, b) >> 16);
}
EMULATED unsigned __vsads2(unsigned a, unsigned b) {
  return (__vabsdiffs2(a, b) & 0xffff) + (__vabsdiffs2(a, b) >> 16);
}
