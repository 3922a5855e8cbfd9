// The calls that g++ turns OpenMP pragmas into. It schedules static loops by itself.
#include "openmp.h"

using namespace tracer;

namespace {

using Body = void (*)(void*);
using Unsigned = unsigned long long;

const char unnamed_critical = 0, atomic_section = 0;

template <class T>
bool next(T* first, T* after) {
  uint64_t from, to;
  if (!next_chunk(from, to)) return false;
  *first = from;
  *after = to;
  return true;
}

template <class T>
void begin(bool up, T start, T end, T step, int64_t chunk) {
  const uint64_t distance = up ? (end > start ? end - start : 0) : (start > end ? start - end : 0);
  const uint64_t stride = up ? step : -step;
  begin_loop(start, step, (distance + stride - 1) / stride, chunk);
}

void parallel_loop(Body body, void* data, unsigned threads, long start, long end, long step,
                   long chunk) {
  parallel(threads, [&] {
    begin(step > 0, start, end, step, chunk);
    body(data);
  });
}

}  // namespace

EXPORT void GOMP_parallel(Body body, void* data, unsigned threads, unsigned) {
  parallel(threads, [&] { body(data); });
}
EXPORT void GOMP_barrier() { barrier(); }
EXPORT void GOMP_loop_end() { barrier(); }
EXPORT void GOMP_loop_end_nowait() {}
EXPORT bool GOMP_single_start() { return self().member.rank == 0; }
EXPORT void GOMP_critical_start() { lock(&unnamed_critical); }
EXPORT void GOMP_critical_end() { unlock(&unnamed_critical); }
EXPORT void GOMP_critical_name_start(void** name) { lock(name); }
EXPORT void GOMP_critical_name_end(void** name) { unlock(name); }
EXPORT void GOMP_atomic_start() { lock(&atomic_section); }
EXPORT void GOMP_atomic_end() { unlock(&atomic_section); }

// The runtime schedules take no chunk size: `...` is the extra parameter of the others.
#define SCHEDULE(name, chunk_size, ...)                                                          \
  EXPORT bool GOMP_loop_##name##_next(long* first, long* after) { return next(first, after); }   \
  EXPORT bool GOMP_loop_ull_##name##_next(Unsigned* first, Unsigned* after) {                    \
    return next(first, after);                                                                   \
  }                                                                                              \
  EXPORT bool GOMP_loop_##name##_start(long start, long end, long step, __VA_ARGS__ long* first, \
                                       long* after) {                                            \
    begin(step > 0, start, end, step, chunk_size);                                               \
    return next(first, after);                                                                   \
  }                                                                                              \
  EXPORT bool GOMP_loop_ull_##name##_start(bool up, Unsigned start, Unsigned end, Unsigned step, \
                                           __VA_ARGS__ Unsigned* first, Unsigned* after) {       \
    begin(up, start, end, step, chunk_size);                                                     \
    return next(first, after);                                                                   \
  }                                                                                              \
  EXPORT void GOMP_parallel_loop_##name(Body body, void* data, unsigned threads, long start,     \
                                        long end, long step, __VA_ARGS__ unsigned) {             \
    parallel_loop(body, data, threads, start, end, step, chunk_size);                            \
  }
SCHEDULE(dynamic, chunk, long chunk, )
SCHEDULE(guided, chunk, long chunk, )
SCHEDULE(nonmonotonic_dynamic, chunk, long chunk, )
SCHEDULE(nonmonotonic_guided, chunk, long chunk, )
SCHEDULE(runtime, 1, )
SCHEDULE(nonmonotonic_runtime, 1, )
SCHEDULE(maybe_nonmonotonic_runtime, 1, )
