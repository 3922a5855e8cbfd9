// Barriers, fences, shuffles and votes.
#pragma once

#include "language.h"

EMULATED void __syncthreads() { attnlab_cuda_barrier(false); }
EMULATED int __syncthreads_count(int vote) { return attnlab_cuda_barrier(vote); }
EMULATED int __syncthreads_or(int vote) { return attnlab_cuda_barrier(vote) != 0; }
EMULATED int __syncthreads_and(int vote) { return attnlab_cuda_barrier(!vote) == 0; }

EMULATED void __barrier_sync(unsigned number) {
  attnlab_cuda_named_barrier(number, 0, true, false);
}
EMULATED void __barrier_sync_count(unsigned number, unsigned count) {
  attnlab_cuda_named_barrier(number, count, true, false);
}

EMULATED void __threadfence_block() { attnlab_cuda_fence(false); }
EMULATED void __threadfence() { attnlab_cuda_fence(true); }
EMULATED void __threadfence_system() { attnlab_cuda_fence(true); }
EMULATED void __nanosleep(unsigned) {}

#define EMULATED_WARP(op, ...) attnlab_cuda_warp(attnlab_cuda::WarpOp::op, __VA_ARGS__)

EMULATED void __syncwarp(unsigned mask = 0xffffffff) { EMULATED_WARP(sync, mask, 0); }
EMULATED unsigned __activemask() { return EMULATED_WARP(active, 0xffffffff, 0); }
EMULATED unsigned __ballot_sync(unsigned mask, int vote) {
  return EMULATED_WARP(ballot, mask, vote != 0);
}
EMULATED int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
EMULATED int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
EMULATED int __uni_sync(unsigned mask, int vote) {
  return __any_sync(mask, vote) != __any_sync(mask, !vote);
}

#define EMULATED_SHUFFLE(name, op, T)                                            \
  EMULATED T name(unsigned mask, T value, int lane, int width = 32) {            \
    const uint64_t bits = attnlab_cuda::bits_as<uint64_t>(value);                \
    return attnlab_cuda::bits_as<T>(EMULATED_WARP(op, mask, bits, lane, width)); \
  }
#define EMULATED_SHUFFLES(T)                          \
  EMULATED_SHUFFLE(__shfl_sync, shuffle, T)           \
  EMULATED_SHUFFLE(__shfl_up_sync, shuffle_up, T)     \
  EMULATED_SHUFFLE(__shfl_down_sync, shuffle_down, T) \
  EMULATED_SHUFFLE(__shfl_xor_sync, shuffle_xor, T)
#define EMULATED_EXCHANGES(T)                                                  \
  EMULATED_SHUFFLES(T)                                                         \
  EMULATED unsigned __match_any_sync(unsigned mask, T value) {                 \
    return EMULATED_WARP(match, mask, attnlab_cuda::bits_as<uint64_t>(value)); \
  }                                                                            \
  EMULATED unsigned __match_all_sync(unsigned mask, T value, int* all_same) {  \
    const unsigned same = __match_any_sync(mask, value);                       \
    *all_same = same == __ballot_sync(mask, 1);                                \
    return *all_same ? mask : 0;                                               \
  }
EMULATED_EXCHANGES(int)
EMULATED_EXCHANGES(unsigned)
EMULATED_EXCHANGES(long)
EMULATED_EXCHANGES(unsigned long)
EMULATED_EXCHANGES(long long)
EMULATED_EXCHANGES(unsigned long long)
EMULATED_EXCHANGES(float)
EMULATED_EXCHANGES(double)

#define EMULATED_REDUCTION(name, op, T) \
  EMULATED T name(unsigned mask, T value) { return EMULATED_WARP(op, mask, int64_t{value}); }
EMULATED_REDUCTION(__reduce_add_sync, add, int)
EMULATED_REDUCTION(__reduce_min_sync, min, int)
EMULATED_REDUCTION(__reduce_max_sync, max, int)
EMULATED_REDUCTION(__reduce_add_sync, add, unsigned)
EMULATED_REDUCTION(__reduce_min_sync, min, unsigned)
EMULATED_REDUCTION(__reduce_max_sync, max, unsigned)
EMULATED_REDUCTION(__reduce_and_sync, bit_and, unsigned)
EMULATED_REDUCTION(__reduce_or_sync, bit_or, unsigned)
EMULATED_REDUCTION(__reduce_xor_sync, bit_xor, unsigned)
