// The course's vector layer: one register of floats, as wide as this CPU allows.
// Vec has + - * / and comparisons lane by lane, `mask ? a : b`, and v[lane].
#pragma once

#include "view.h"

#ifdef ATTNLAB_TRACED
extern "C" void attnlab_trace_fma(float a, float b, float c, float result);
#endif

namespace attnlab {
namespace vec {

#if defined(ATTNLAB_WIDTH)  // the checker tries an answer as other processors would have it
constexpr int width = ATTNLAB_WIDTH, registers = 32;
#elif defined(ATTNLAB_TRACED)  // one width, so that counts are the same on every machine
constexpr int width = 8, registers = 16;
#elif defined(__AVX512F__)
constexpr int width = 16, registers = 32;
#elif defined(__AVX__)
constexpr int width = 8, registers = 16;
#elif defined(__aarch64__)
constexpr int width = 4, registers = 32;
#else
constexpr int width = 4, registers = 16;
#endif

}  // namespace vec

typedef float Vec __attribute__((vector_size(4 * vec::width)));
typedef int32_t IntVec __attribute__((vector_size(4 * vec::width)));

namespace vec {

struct __attribute__((packed, may_alias)) Unaligned {
  Vec lanes;
};

// `width` neighbouring floats, at any alignment.
ATTNLAB_INLINE Vec load(const float* from) {
  return reinterpret_cast<const Unaligned*>(from)->lanes;
}
ATTNLAB_INLINE void store(float* to, Vec x) { reinterpret_cast<Unaligned*>(to)->lanes = x; }

ATTNLAB_INLINE Vec broadcast(float x) { return x - Vec{}; }

// x, kept in a register. Otherwise the compiler may load it again for each of its uses.
ATTNLAB_INLINE Vec held(Vec x) {
#if defined(__x86_64__) && !defined(ATTNLAB_TRACED) && !defined(ATTNLAB_WIDTH)
  __asm__("" : "+v"(x));
#endif
  return x;
}

// a * b + c, as one instruction where the CPU has it.
ATTNLAB_INLINE Vec fma(Vec a, Vec b, Vec c) {
  const Vec result = a * b + c;
#ifdef ATTNLAB_TRACED
  attnlab_trace_fma(a[0], b[0], c[0], result[0]);
#endif
  return result;
}

// Gives b in lanes where either is NaN.
ATTNLAB_INLINE Vec max(Vec a, Vec b) {
#if defined(__AVX512F__) && !defined(__clang__)  // beside a constant, g++ would compare and blend
  return __builtin_ia32_maxps512_mask(a, b, Vec{}, -1, 4);
#elif defined(__AVX__) && !defined(__clang__)
  return __builtin_ia32_maxps256(a, b);
#else
  return a > b ? a : b;
#endif
}

ATTNLAB_INLINE float sum(Vec x) {
  float total = 0.0f;
  for (int lane = 0; lane < width; ++lane) total += x[lane];
  return total;
}

// e^x to about 1e-7 (|x| + 2) of itself, for x up to 88. It is 0 from -88 down, and NaN for NaN.
// e^x = 2^n * 2^f, with n whole and |f| <= 1/2. Lesson 07 derives it.
ATTNLAB_INLINE Vec exp(Vec x) {
  const Vec log2_e = broadcast(1.44269504f);
  // At 1.5 * 2^23 floats are whole numbers, so the sum rounds, and holds n + 127 in its low bits.
  const Vec rounder = broadcast(12582912.0f + 127.0f);
  x = max(broadcast(-88.0f), x);
  const Vec rounded = x * log2_e + rounder;
  const Vec f = x * log2_e - (rounded - rounder);
  Vec series = f * 0.00132647271f + 0.00967151286f;  // a minimax fit of 2^f
  series = series * f + 0.0555073375f;
  series = series * f + 0.240222421f;
  series = series * f + 0.693146978f;
  series = series * f + 1.0f;
  return series * (Vec)((IntVec)rounded << 23);
}

}  // namespace vec
}  // namespace attnlab
