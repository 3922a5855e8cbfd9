// float4 and its kin, with the alignments that the programming guide gives them.
#pragma once

#include <stddef.h>

// Inlined even at -O0, so that an access is charged to the line that asked for it.
#define EMULATED inline __attribute__((always_inline))

// clang does not check the alignment of a trivial copy, so there these types copy themselves.
#ifdef __clang__
#define EMULATED_COPY(V)                                                                           \
  EMULATED V& operator=(const V& other) { return *(V*)__builtin_memcpy(this, &other, sizeof(V)); } \
  EMULATED V(const V& other) { *this = other; }
#define EMULATED_PAIR(V, T)                 \
  V() = default;                            \
  constexpr V(T x, T y = 0) : x(x), y(y) {} \
  EMULATED_COPY(V)
#define EMULATED_QUAD(V, T)                                               \
  V() = default;                                                          \
  constexpr V(T x, T y = 0, T z = 0, T w = 0) : x(x), y(y), z(z), w(w) {} \
  EMULATED_COPY(V)
#else
#define EMULATED_COPY(V)
#define EMULATED_PAIR(V, T)
#define EMULATED_QUAD(V, T)
#endif

#define EMULATED_VECTORS(name, T)                                      \
  struct name##1 { T x; };                                             \
  struct alignas(2 * sizeof(T)) name##2 {                              \
    T x, y;                                                            \
    EMULATED_PAIR(name##2, T)                                          \
  };                                                                   \
  struct name##3 { T x, y, z; };                                       \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 {         \
    T x, y, z, w;                                                      \
    EMULATED_QUAD(name##4, T)                                          \
  };                                                                   \
  EMULATED name##1 make_##name##1(T x) { return {x}; }                 \
  EMULATED name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  EMULATED name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  EMULATED name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

EMULATED_VECTORS(char, signed char)
EMULATED_VECTORS(uchar, unsigned char)
EMULATED_VECTORS(short, short)
EMULATED_VECTORS(ushort, unsigned short)
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(uint, unsigned)
EMULATED_VECTORS(long, long)
EMULATED_VECTORS(ulong, unsigned long)
EMULATED_VECTORS(longlong, long long)
EMULATED_VECTORS(ulonglong, unsigned long long)
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
