// The calls that clang turns OpenMP pragmas into. Its loops run upwards, bounds included.
#include <cstdarg>
#include <utility>

#include "openmp.h"

using namespace tracer;

namespace {

constexpr int kMaxCaptures = 64;
constexpr int kStaticChunked = 33, kScheduleBits = 0xFFFF;

int requested_threads = 0;

// Passing more arguments than the body takes is harmless on x86-64 and Arm.
template <size_t... Index>
void call_body(void* body, void** captures, std::index_sequence<Index...>) {
  int32_t rank = self().member.rank;
  using Body = void (*)(int32_t*, int32_t*, decltype((void)Index, (void*)nullptr)...);
  reinterpret_cast<Body>(body)(&rank, &rank, captures[Index]...);
}

template <class T, class Step>
void split_static(int schedule, int32_t* is_last, T* lower, T* upper, Step* stride, Step chunk) {
  const uint64_t rank = self().member.rank, size = self().member.team_size;
  const uint64_t count = *upper - *lower + 1;
  if ((schedule & kScheduleBits) == kStaticChunked) {
    *stride = size * chunk;
    *lower += rank * chunk;
    *upper = *lower + chunk - 1;
    *is_last = (count - 1) / chunk % size == rank;
    return;
  }
  const uint64_t share = count / size + (rank < count % size);
  *lower += rank * (count / size) + std::min(rank, count % size);
  *is_last = share > 0 && T(*lower + share - 1) == *upper;
  *upper = *lower + share - 1;
  *stride = count;
}

template <class T, class Step>
int next(int32_t* is_last, T* lower, T* upper, Step* stride) {
  uint64_t first, after;
  if (!next_chunk(first, after)) return 0;
  const Loop& loop = self().member.loop;
  *lower = first;
  *upper = after - loop.step;
  *stride = loop.step;
  *is_last = after == loop.start + loop.count * loop.step;
  return 1;
}

}  // namespace

EXPORT void __kmpc_fork_call(void*, int32_t count, void* body, ...) {
  if (count > kMaxCaptures) stop(finding("captures").add("limit", kMaxCaptures));
  void* captures[kMaxCaptures] = {};
  va_list arguments;
  va_start(arguments, body);
  for (int i = 0; i < count; ++i) captures[i] = va_arg(arguments, void*);
  va_end(arguments);
  parallel(std::exchange(requested_threads, 0),
           [&] { call_body(body, captures, std::make_index_sequence<kMaxCaptures>()); });
}

EXPORT int32_t __kmpc_global_thread_num(void*) { return self().id; }
EXPORT void __kmpc_push_num_threads(void*, int32_t, int32_t count) { requested_threads = count; }
EXPORT void __kmpc_push_proc_bind(void*, int32_t, int) {}
EXPORT void __kmpc_serialized_parallel(void*, int32_t) {
  requested_threads = 0;
  if (trace) trace->threads.enter_serial_region();
}
EXPORT void __kmpc_end_serialized_parallel(void*, int32_t) {
  if (trace) trace->threads.leave_serial_region();
}
EXPORT void __kmpc_barrier(void*, int32_t) { barrier(); }
EXPORT void __kmpc_flush(void*) {}
EXPORT void __kmpc_for_static_fini(void*, int32_t) {}
EXPORT void __kmpc_dispatch_deinit(void*, int32_t) {}
EXPORT int32_t __kmpc_single(void*, int32_t) { return self().member.rank == 0; }
EXPORT void __kmpc_end_single(void*, int32_t) {}
EXPORT int32_t __kmpc_master(void*, int32_t) { return self().member.rank == 0; }
EXPORT void __kmpc_end_master(void*, int32_t) {}
EXPORT int32_t __kmpc_masked(void*, int32_t, int32_t rank) { return self().member.rank == rank; }
EXPORT void __kmpc_end_masked(void*, int32_t) {}
EXPORT void __kmpc_critical(void*, int32_t, void* name) { lock(name); }
EXPORT void __kmpc_end_critical(void*, int32_t, void* name) { unlock(name); }

// Answering 1 makes each thread add its part itself, under the lock.
#define REDUCTION(name)                                                                      \
  EXPORT int32_t __kmpc_##name(void*, int32_t, int32_t, size_t, void*, void*, void* guard) { \
    lock(guard);                                                                             \
    return 1;                                                                                \
  }                                                                                          \
  EXPORT void __kmpc_end_##name(void*, int32_t, void* guard) { unlock(guard); }
REDUCTION(reduce)
REDUCTION(reduce_nowait)

#define LOOPS(suffix, T, Step)                                                                    \
  EXPORT void __kmpc_for_static_init_##suffix(void*, int32_t, int32_t schedule, int32_t* is_last, \
                                              T* lower, T* upper, Step* stride, Step,             \
                                              Step chunk) {                                       \
    split_static(schedule, is_last, lower, upper, stride, chunk);                                 \
  }                                                                                               \
  EXPORT void __kmpc_dispatch_init_##suffix(void*, int32_t, int32_t, T lower, T upper, Step step, \
                                            Step chunk) {                                         \
    begin_loop(lower, step, (upper - lower) / step + 1, chunk);                                   \
  }                                                                                               \
  EXPORT int __kmpc_dispatch_next_##suffix(void*, int32_t, int32_t* is_last, T* lower, T* upper,  \
                                           Step* stride) {                                        \
    return next(is_last, lower, upper, stride);                                                   \
  }
LOOPS(4, int32_t, int32_t)
LOOPS(4u, uint32_t, int32_t)
LOOPS(8, int64_t, int64_t)
LOOPS(8u, uint64_t, int64_t)
