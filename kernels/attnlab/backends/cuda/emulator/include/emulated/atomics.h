// The atomics, for just the types that CUDA has them for: what nvcc would reject fails here too.
#pragma once

#include "language.h"

#define EMULATED_UPDATE(T, new_value, compares)                                                    \
  const T old = attnlab_cuda::bits_as<T>(attnlab_cuda_atomic_begin(address, sizeof(T), compares)); \
  attnlab_cuda_atomic_commit(address, sizeof(T), attnlab_cuda::bits_as<uint64_t, T>(new_value));   \
  return old;
// With one device, and one block at a time, the three scopes act alike.
#define EMULATED_ATOMIC(name, T, new_value)                                                       \
  EMULATED T name(T* address, T x){EMULATED_UPDATE(T, new_value, false)} EMULATED T name##_block( \
      T* address, T x) {                                                                          \
    return name(address, x);                                                                      \
  }                                                                                               \
  EMULATED T name##_system(T* address, T x) { return name(address, x); }
#define EMULATED_CAS(T)                                                                       \
  EMULATED T atomicCAS(T* address, T expected, T x){EMULATED_UPDATE(                          \
      T, old == expected ? x : old, true)} EMULATED T atomicCAS_block(T* address, T expected, \
                                                                      T x) {                  \
    return atomicCAS(address, expected, x);                                                   \
  }                                                                                           \
  EMULATED T atomicCAS_system(T* address, T expected, T x) {                                  \
    return atomicCAS(address, expected, x);                                                   \
  }
#define EMULATED_ORDERED_ATOMICS(T)                \
  EMULATED_ATOMIC(atomicMin, T, x < old ? x : old) \
  EMULATED_ATOMIC(atomicMax, T, x > old ? x : old) \
  EMULATED_ATOMIC(atomicAnd, T, (old & x))         \
  EMULATED_ATOMIC(atomicOr, T, old | x)            \
  EMULATED_ATOMIC(atomicXor, T, old ^ x)
#define EMULATED_INTEGER_ATOMICS(T)                          \
  EMULATED_ATOMIC(atomicAdd, T, uint64_t(old) + uint64_t(x)) \
  EMULATED_ATOMIC(atomicExch, T, x)                          \
  EMULATED_CAS(T)                                            \
  EMULATED_ORDERED_ATOMICS(T)

EMULATED_INTEGER_ATOMICS(int)
EMULATED_INTEGER_ATOMICS(unsigned)
EMULATED_INTEGER_ATOMICS(unsigned long long)
EMULATED_ORDERED_ATOMICS(long long)
EMULATED_CAS(unsigned short)
EMULATED_ATOMIC(atomicSub, int, unsigned(old) - unsigned(x))
EMULATED_ATOMIC(atomicSub, unsigned, old - x)
EMULATED_ATOMIC(atomicInc, unsigned, old >= x ? 0 : old + 1)
EMULATED_ATOMIC(atomicDec, unsigned, old == 0 || old > x ? x : old - 1)
EMULATED_ATOMIC(atomicAdd, float, old + x)
EMULATED_ATOMIC(atomicAdd, double, old + x)
EMULATED_ATOMIC(atomicExch, float, x)

namespace attnlab_cuda {

// For cuda::atomic, and for PTX's ld and st with an order.
template <class T>
EMULATED T atomic_load(T* address) {
  EMULATED_UPDATE(T, old, false)
}
template <class T>
EMULATED T atomic_exchange(T* address, T x) {
  EMULATED_UPDATE(T, x, false)
}

}  // namespace attnlab_cuda
