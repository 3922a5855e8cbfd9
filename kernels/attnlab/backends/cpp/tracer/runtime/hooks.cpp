// What instrumented code calls in place of a sanitizer's runtime, and the runner's way in.
#include <cstdlib>

#include "trace.h"
#include "views.h"

using namespace tracer;

namespace {

__attribute__((always_inline)) inline void access(const volatile void* pointer, size_t bytes,
                                                  bool is_write, Locks locks = 0) {
  if (trace && bytes) trace->access(reinterpret_cast<Address>(pointer), bytes, is_write, locks);
}

__attribute__((always_inline)) inline void single(const void* pointer, size_t bytes, bool is_write,
                                                  Locks locks = 0) {
  if (!trace) return;
  trace->pace();
  trace->access(reinterpret_cast<Address>(pointer), bytes, is_write, locks);
}

template <int Rank>
__attribute__((noinline)) void note_bad_index(const AnyView<Rank>& view, const int64_t* index,
                                              Address address) {
  int axis = 0;
  while (uint64_t(index[axis]) < uint64_t(view.shape[axis])) ++axis;
  trace->bad_index = {
      address, view.data, axis, {index, index + Rank}, {view.shape, view.shape + Rank}};
}

template <int Rank>
void* locate(const AnyView<Rank>& view, int bytes, const int64_t (&index)[Rank]) {
  const auto [address, inside] = view.at(index, bytes);
  if (trace && !inside) note_bad_index(view, index, address);
  if (trace && inside && address == trace->bad_index.address) trace->bad_index.address = 0;
  return reinterpret_cast<void*>(address);
}

}  // namespace

using Entry = int (*)(const void* words, void* result, char* message, int threads);

EXPORT void attnlab_runtime_install(int fd) { report_fd = fd; }

EXPORT const char* attnlab_runtime_call(Entry entry, const void* words, void* result, char* message,
                                        int threads, int* status, const Settings* settings,
                                        const TensorLayout* layouts) {
  static std::string counts;
  Trace call(*settings, layouts);
  trace = &call;
  call.threads.run([&] {
    int64_t own_result = 0;  // within the kernel's reach, which `result` is not
    *status = entry(words, &own_result, message, threads);
    memcpy(result, &own_result, sizeof own_result);
  });
  trace = nullptr;
  counts = call.counts();
  return counts.c_str();
}

// The course's own headers.

VIEW_HOOKS

EXPORT void attnlab_trace_fma(float a, float b, float c, float result) {
  if (trace) trace->fma(a, b, c, result);
}

// The allocator and the block copies, by way of replacements.cpp.

EXPORT void* attnlab_trace_allocate(size_t bytes, size_t alignment, bool zeroed) {
  void* block = heap.allocate(bytes, std::max<size_t>(alignment, 1));
  return zeroed ? memset(block, 0, bytes) : block;
}

EXPORT void attnlab_trace_release(void* block) {
  const Address address = reinterpret_cast<Address>(block);
  if (trace && trace->threads.running->stack.holds(address)) stop(finding("bad-free"));
  if (!heap.arena.holds(address)) return free(block);  // the C++ library allocated it
  if (trace) trace->forget(address, heap.size_of(address));
  heap.release(address);
}

EXPORT void* attnlab_trace_reallocate(void* block, size_t bytes) {
  const Address address = reinterpret_cast<Address>(block);
  if (block && !heap.arena.holds(address)) return realloc(block, bytes);
  void* moved = heap.allocate(bytes, 1);
  if (block) memcpy(moved, block, std::min(bytes, heap.size_of(address)));
  attnlab_trace_release(block);
  return moved;
}

// A line at a time, so that a copy far past the end is caught at the end.
static void access_block(const void* pointer, size_t bytes, bool is_write) {
  for (size_t at = 0; at < bytes; at += 64) {
    access(static_cast<const char*>(pointer) + at, std::min<size_t>(64, bytes - at), is_write);
  }
}

EXPORT void* attnlab_trace_copy(void* to, const void* from, size_t bytes) {
  access_block(from, bytes, false);
  access_block(to, bytes, true);
  return memmove(to, from, bytes);
}

EXPORT void* attnlab_trace_fill(void* to, int byte, size_t bytes) {
  access_block(to, bytes, true);
  return memset(to, byte, bytes);
}

// g++ instruments with -fsanitize=thread, clang with -fsanitize=kernel-address.

#define SIZED_HOOKS(bytes)                                                       \
  EXPORT void __tsan_read##bytes(void* p) { single(p, bytes, false); }           \
  EXPORT void __tsan_write##bytes(void* p) { single(p, bytes, true); }           \
  EXPORT void __tsan_unaligned_read##bytes(void* p) { single(p, bytes, false); } \
  EXPORT void __tsan_unaligned_write##bytes(void* p) { single(p, bytes, true); } \
  EXPORT void __asan_load##bytes##_noabort(void* p) { single(p, bytes, false); } \
  EXPORT void __asan_store##bytes##_noabort(void* p) { single(p, bytes, true); }
SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)

EXPORT void __tsan_read_range(void* p, size_t bytes) { access_block(p, bytes, false); }
EXPORT void __tsan_write_range(void* p, size_t bytes) { access_block(p, bytes, true); }
EXPORT void __asan_loadN_noabort(void* p, size_t bytes) { access_block(p, bytes, false); }
EXPORT void __asan_storeN_noabort(void* p, size_t bytes) { access_block(p, bytes, true); }
EXPORT void* __asan_memcpy(void* to, const void* from, size_t bytes) {
  return attnlab_trace_copy(to, from, bytes);
}
EXPORT void* __asan_memmove(void* to, const void* from, size_t bytes) {
  return attnlab_trace_copy(to, from, bytes);
}
EXPORT void* __asan_memset(void* to, int byte, size_t bytes) {
  return attnlab_trace_fill(to, byte, bytes);
}
EXPORT void __tsan_vptr_update(void* p, void*) { access(p, sizeof(void*), true); }
EXPORT void __tsan_init() {}
EXPORT void __tsan_func_entry(void*) {}
EXPORT void __tsan_func_exit() {}
EXPORT void __tsan_atomic_thread_fence(int) {}
EXPORT void __tsan_atomic_signal_fence(int) {}
EXPORT void __asan_handle_no_return() {}

// One thread runs at a time, so plain arithmetic is atomic here. All atomics share one lock bit.
#define ATOMIC_UPDATE(bits, name, new_value)                                                     \
  EXPORT uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* p, uint##bits##_t x, int) { \
    single(p, sizeof *p, true, 1);                                                               \
    const uint##bits##_t old = *p;                                                               \
    *p = new_value;                                                                              \
    return old;                                                                                  \
  }
#define ATOMIC_EXCHANGE(bits, strength)                                          \
  EXPORT bool __tsan_atomic##bits##_compare_exchange_##strength(                 \
      uint##bits##_t* p, uint##bits##_t* expected, uint##bits##_t x, int, int) { \
    single(p, sizeof *p, true, 1);                                               \
    const bool same = *p == *expected;                                           \
    same ? * p = x : * expected = *p;                                            \
    return same;                                                                 \
  }
#define ATOMIC_HOOKS(bits)                                                   \
  EXPORT uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* p, int) { \
    single(p, sizeof *p, false, 1);                                          \
    return *p;                                                               \
  }                                                                          \
  ATOMIC_UPDATE(bits, store, x)                                              \
  ATOMIC_UPDATE(bits, exchange, x)                                           \
  ATOMIC_UPDATE(bits, fetch_add, old + x)                                    \
  ATOMIC_UPDATE(bits, fetch_sub, old - x)                                    \
  ATOMIC_UPDATE(bits, fetch_and, old& x)                                     \
  ATOMIC_UPDATE(bits, fetch_or, old | x)                                     \
  ATOMIC_UPDATE(bits, fetch_xor, old ^ x)                                    \
  ATOMIC_EXCHANGE(bits, strong)                                              \
  ATOMIC_EXCHANGE(bits, weak)
ATOMIC_HOOKS(8)
ATOMIC_HOOKS(16)
ATOMIC_HOOKS(32)
ATOMIC_HOOKS(64)

// -fsanitize=bounds: an index past the end of an array on the stack.
EXPORT void __ubsan_handle_out_of_bounds(void*, uintptr_t index) {
  stop(finding("array").add("index", int32_t(index)));
}
