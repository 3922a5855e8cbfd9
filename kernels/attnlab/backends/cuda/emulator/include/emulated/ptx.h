// Address conversions, and what emulator/ptx/ turns inline PTX into.
#pragma once

#include "atomics.h"
#include "intrinsics.h"

EMULATED size_t __cvta_generic_to_shared(const void* p) { return attnlab_cuda_ptx_to_shared(p); }
EMULATED void* __cvta_shared_to_generic(size_t at) { return attnlab_cuda_ptx_from_shared(at); }
EMULATED size_t __cvta_generic_to_global(const void* p) { return reinterpret_cast<size_t>(p); }
EMULATED void* __cvta_global_to_generic(size_t at) { return reinterpret_cast<void*>(at); }

EMULATED unsigned __isShared(const void* p) {
  return attnlab_cuda_space_of(p) == attnlab_cuda::Space::shared;
}
EMULATED unsigned __isConstant(const void* p) {
  return attnlab_cuda_space_of(p) == attnlab_cuda::Space::constant;
}
EMULATED unsigned __isLocal(const void* p) {
  return attnlab_cuda_space_of(p) == attnlab_cuda::Space::local;
}
EMULATED unsigned __isGlobal(const void* p) {
  return !__isShared(p) && !__isConstant(p) && !__isLocal(p);
}

namespace attnlab_cuda {

// The operand of an ld or an st, which is one access however many registers it has.
template <class T, int N>
struct Vector {
  using Word = std::conditional_t<
      sizeof(T) * N == 16, uint4,
      std::conditional_t<
          sizeof(T) * N == 8, uint64_t,
          std::conditional_t<sizeof(T) * N == 4, uint32_t,
                             std::conditional_t<sizeof(T) * N == 2, uint16_t, uint8_t>>>>;
  static_assert(sizeof(T) * N <= 16, "an ld or an st moves 16 bytes at most");
  T at[N];

  static EMULATED Vector load(const void* address) {
    const Word word = *static_cast<const Word*>(address);
    Vector vector;
    __builtin_memcpy(&vector, &word, sizeof word);
    return vector;
  }

  EMULATED void store(void* address) const {
    Word word;
    __builtin_memcpy((void*)&word, this, sizeof word);
    *static_cast<Word*>(address) = word;
  }
};

// Each bit of the result is the bit of `table` that those of a, b and c number.
EMULATED uint32_t lop3(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int n = 0; n < 8; ++n) {
    if (table >> n & 1) result |= (n & 4 ? a : ~a) & (n & 2 ? b : ~b) & (n & 1 ? c : ~c);
  }
  return result;
}

// As __byte_perm, but the top bit of a selector asks for the byte's sign instead.
EMULATED uint32_t prmt(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = __byte_perm(a, b, selectors);
  for (int n = 0; n < 4; ++n) {
    if (!(selectors >> 4 * n & 8)) continue;
    result = result >> 8 * n & 0x80 ? result | 0xffu << 8 * n : result & ~(0xffu << 8 * n);
  }
  return result;
}

template <class T>
EMULATED T shift_right(T x, uint32_t by) {
  return by < 8 * sizeof x ? T(x >> by) : std::is_signed_v<T> ? T(x >> (8 * sizeof x - 1)) : T(0);
}

template <class T>
EMULATED T shift_left(T x, uint32_t by) {
  return by < 8 * sizeof x ? T(uint64_t(x) << by) : T(0);
}

template <class T>
EMULATED T bit_field(T x, uint32_t position, uint32_t length) {
  constexpr uint32_t bits = 8 * sizeof x;
  return length
             ? shift_right(shift_left(shift_right(x, position), length < bits ? bits - length : 0),
                           length < bits ? bits - length : 0)
             : 0;
}

template <class T>
EMULATED T insert_bits(T field, T into, uint32_t position, uint32_t length) {
  const T mask = shift_left(T(~shift_left(T(~T(0)), length)), position);
  return (into & ~mask) | (shift_left(field, position) & mask);
}

EMULATED float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
EMULATED uint32_t to_tf32(float x) { return (bits_as<uint32_t>(x) + (x == x) * 0x1000) & ~0x1fffu; }

// shfl.sync. Its last operand holds the lanes' segment mask and the bound on the source lane.
EMULATED Four<uint32_t> shuffle(WarpOp op, uint32_t value, int b, int c, uint32_t mask) {
  const int lane = lane_id(), segment = c >> 8 & 31, first = lane & segment;
  const int bound = first | (c & 31 & ~segment);
  b &= 31;
  const int source = op == WarpOp::shuffle_up     ? lane - b
                     : op == WarpOp::shuffle_down ? lane + b
                     : op == WarpOp::shuffle_xor  ? lane ^ b
                                                  : first | (b & ~segment);
  const bool is_valid = op == WarpOp::shuffle_up ? source >= bound : source <= bound;
  return {uint32_t(attnlab_cuda_warp(WarpOp::shuffle, mask, value, is_valid ? source : lane)),
          is_valid};
}

// movmatrix. Each four lanes hold a row of 8 by 8 elements of 16 bits.
EMULATED uint32_t transposed(uint32_t pair) {
  const int lane = lane_id(), source = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
  const uint32_t low = attnlab_cuda_warp(WarpOp::shuffle, ~0u, pair, source);
  const uint32_t high = attnlab_cuda_warp(WarpOp::shuffle, ~0u, pair, source + 4);
  return (low >> shift & 0xffff) | high >> shift << 16;
}

// Whether nvcc lets an operand of this type have this constraint letter.
template <char letter, class Operand, class T = std::decay_t<Operand>>
constexpr bool fits_constraint =
    letter == 'f'   ? std::is_same_v<T, float>
    : letter == 'd' ? std::is_same_v<T, double>
    : letter == 'n' ? std::is_integral_v<T> || std::is_enum_v<T>
                    : std::is_scalar_v<T> && !std::is_floating_point_v<T> &&
                          sizeof(T) == (letter == 'l'   ? 8
                                        : letter == 'r' ? 4
                                                        : 2);

}  // namespace attnlab_cuda
