// Under the tracer and the emulator, a View leaves its address arithmetic to the runtime.
#pragma once

#include "report.h"

namespace tracer {

template <int Rank>
struct AnyView {
  Address data;
  int64_t shape[Rank], stride[Rank];

  // The element's address, and whether each index lies within its axis.
  __attribute__((always_inline)) std::pair<Address, bool> at(const int64_t (&index)[Rank],
                                                             int bytes) const {
    uint64_t offset = 0;
    bool inside = true;
#pragma GCC unroll 4
    for (int axis = 0; axis < Rank; ++axis) {
      offset += uint64_t(index[axis]) * stride[axis];
      inside &= uint64_t(index[axis]) < uint64_t(shape[axis]);
    }
    return {data + offset * bytes, inside};
  }
};

}  // namespace tracer

// What view.h calls, given a function template locate(view, bytes, index).
#define EXPORT_LOCATE(Rank, ...) \
  EXPORT void* attnlab_trace_locate##Rank(const tracer::AnyView<Rank>* view, int bytes, __VA_ARGS__)
#define VIEW_HOOKS                                                                              \
  EXPORT_LOCATE(1, int64_t a) { return locate(*view, bytes, {a}); }                             \
  EXPORT_LOCATE(2, int64_t a, int64_t b) { return locate(*view, bytes, {a, b}); }               \
  EXPORT_LOCATE(3, int64_t a, int64_t b, int64_t c) { return locate(*view, bytes, {a, b, c}); } \
  EXPORT_LOCATE(4, int64_t a, int64_t b, int64_t c, int64_t d) {                                \
    return locate(*view, bytes, {a, b, c, d});                                                  \
  }
