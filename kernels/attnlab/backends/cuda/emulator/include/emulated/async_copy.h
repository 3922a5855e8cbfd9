// What cuda_pipeline.h, cooperative groups and libcu++ share of copying by cp.async.
#pragma once

#include "ptx.h"

namespace cuda {

template <size_t Alignment>
struct aligned_size_t {
  static constexpr size_t align = Alignment;
  size_t value;

  explicit constexpr aligned_size_t(size_t bytes) : value(bytes) {}
  constexpr operator size_t() const { return value; }
};

}  // namespace cuda

namespace attnlab_cuda {

// The group of one, for the forms that take none.
struct ThisThread {
  static constexpr unsigned size() { return 1; }
  static constexpr unsigned thread_rank() { return 0; }
};

template <class Size>
constexpr size_t promised_alignment = 0;
template <size_t Alignment>
constexpr size_t promised_alignment<cuda::aligned_size_t<Alignment>> = Alignment;

// The group's threads take turns at the widest pieces that the alignment allows. What cp.async
// cannot copy is copied at once.
template <class Group, class Size>
EMULATED void copy_async(const Group& group, void* to, const void* from, Size size) {
  const size_t bytes = size, promise = promised_alignment<Size>;
  const size_t all = promise >= 4 ? promise | 16 : size_t(to) | size_t(from) | bytes | 16;
  const size_t piece = all & -all;
  const bool is_async = piece >= 4 && __isShared(to) && __isGlobal(from);
  for (size_t at = group.thread_rank() * piece; at < bytes; at += group.size() * piece) {
    if (is_async) {
      attnlab_cuda_ptx_copy(__cvta_generic_to_shared((char*)to + at), size_t(from) + at, piece,
                            piece, 4);
    } else {
      memcpy((char*)to + at, (const char*)from + at, piece);
    }
  }
}

}  // namespace attnlab_cuda
