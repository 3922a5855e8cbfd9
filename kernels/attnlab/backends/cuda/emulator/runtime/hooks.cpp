// What instrumented code calls in place of a sanitizer's runtime.
#include <cstdlib>

#include "../../../cpp/tracer/runtime/views.h"
#include "accesses.h"
#include "host_heap.h"

using namespace emulator;

HOT static void enter_basic_block(Caller caller) {
  if (!cursor.step) return;
  const Address depth = reinterpret_cast<Address>(__builtin_frame_address(0));
  if (__builtin_expect(depth < cursor.deepest, false)) cursor.deepest = depth;
  take_step(cursor.position(caller));
}

// Called at the start of every basic block.
EXPORT void __sanitizer_cov_trace_pc() { enter_basic_block(CALLER); }

// g++ instruments with -fsanitize=thread, clang with -fsanitize=kernel-address.

#define SIZED_HOOKS(bytes)                                                                        \
  EXPORT void __tsan_read##bytes(void* p) { sized_access<Op::read, bytes>(p, CALLER); }           \
  EXPORT void __tsan_write##bytes(void* p) { sized_access<Op::write, bytes>(p, CALLER); }         \
  EXPORT void __asan_load##bytes##_noabort(void* p) { sized_access<Op::read, bytes>(p, CALLER); } \
  EXPORT void __asan_store##bytes##_noabort(void* p) { sized_access<Op::write, bytes>(p, CALLER); }
SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)

EXPORT void __tsan_read_range(void* p, size_t bytes) { access<Op::read>(p, bytes, CALLER); }
EXPORT void __tsan_write_range(void* p, size_t bytes) { access<Op::write>(p, bytes, CALLER); }
EXPORT void __asan_loadN_noabort(void* p, size_t bytes) { access<Op::read>(p, bytes, CALLER); }
EXPORT void __asan_storeN_noabort(void* p, size_t bytes) { access<Op::write>(p, bytes, CALLER); }
EXPORT void __tsan_vptr_update(void* p, void*) { sized_access<Op::write, 8>(p, CALLER); }
EXPORT void __tsan_init() {}
EXPORT void __tsan_func_entry(void*) {}
EXPORT void __tsan_func_exit() {}
EXPORT void __asan_handle_no_return() {}

// The block copies and the allocator, by way of the tracer's replacements.cpp.

#define COPY_HOOK(name)                                         \
  EXPORT void* name(void* to, const void* from, size_t bytes) { \
    if (bytes) access<Op::read>(from, bytes, CALLER);           \
    if (bytes) access<Op::write>(to, bytes, CALLER);            \
    return memmove(to, from, bytes);                            \
  }
#define FILL_HOOK(name)                                 \
  EXPORT void* name(void* to, int byte, size_t bytes) { \
    if (bytes) access<Op::write>(to, bytes, CALLER);    \
    return memset(to, byte, bytes);                     \
  }
COPY_HOOK(attnlab_trace_copy)
COPY_HOOK(__asan_memcpy)
COPY_HOOK(__asan_memmove)
FILL_HOOK(attnlab_trace_fill)
FILL_HOOK(__asan_memset)

EXPORT void* attnlab_trace_allocate(size_t bytes, size_t alignment, bool zeroed) {
  if (running) {  // there may be thousands, so each has small guards
    const Region* region = memory.allocate(Space::global, bytes, 1 << 14);
    return region ? reinterpret_cast<void*>(region->data.begin) : nullptr;
  }
  void* block = nullptr;
  if (posix_memalign(&block, std::max<size_t>(alignment, 16), bytes)) {
    report.stop(finding("host-memory").add("bytes", bytes));
  }
  host_heap.add(block, bytes);
  return zeroed ? memset(block, 0, bytes) : block;
}

EXPORT void attnlab_trace_release(void* block) {
  Region* region = memory.at(reinterpret_cast<Address>(block));
  if (running && block) {
    const bool is_live = region && region->owns_zone && !region->freed;
    if (is_live && region->data.begin == reinterpret_cast<Address>(block))
      return memory.release(*region);
    launch->fault(cudaErrorLaunchFailure, finding("bad-device-free"));
  }
  if (region) {
    report.stop(finding("host-free").raw("region", region->describe().str()));
  }
  host_heap.remove(block);
  free(block);
}

EXPORT void* attnlab_trace_reallocate(void* block, size_t bytes) {
  host_heap.remove(block);
  block = realloc(block, bytes);
  host_heap.add(block, bytes);
  return block;
}

// The host has one thread, so std::shared_ptr and std::atomic need only plain arithmetic.
#define ATOMIC_UPDATE(bits, name, new_value)                                                     \
  EXPORT uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* p, uint##bits##_t x, int) { \
    const uint##bits##_t old = *p;                                                               \
    *p = new_value;                                                                              \
    return old;                                                                                  \
  }
#define ATOMIC_HOOKS(bits)                                                                \
  EXPORT uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* p, int) { return *p; } \
  ATOMIC_UPDATE(bits, store, x)                                                           \
  ATOMIC_UPDATE(bits, fetch_add, old + x)                                                 \
  ATOMIC_UPDATE(bits, fetch_sub, old - x)
ATOMIC_HOOKS(8)
ATOMIC_HOOKS(32)
ATOMIC_HOOKS(64)
EXPORT void __tsan_atomic_thread_fence(int) {}

// -fsanitize=bounds and -fsanitize=alignment know what no address shows: the type.

namespace {

struct TypeDescriptor {
  uint16_t kind, info;
  char name[1];
};

struct CheckData {
  const char* file;
  uint32_t line, column;
  const TypeDescriptor* type;
  union {
    const TypeDescriptor* index_type;
    uint8_t log_alignment;
  };
};

}  // namespace

EXPORT void __ubsan_handle_out_of_bounds(const CheckData* data, uintptr_t index) {
  const bool is_int = data->index_type->info == (5 << 1 | 1);
  Json found = finding("array").add("index", is_int ? int32_t(index) : int64_t(index));
  found.text("type", data->type->name);
  running ? launch->fault(cudaErrorIllegalAddress, found) : report.stop(found);
}

EXPORT void __ubsan_handle_type_mismatch_v1(const CheckData* data, Address address) {
  if (!running || running->stack.holds(address)) return;
  launch->fault(cudaErrorMisalignedAddress,
                access_finding("misaligned", address, size_t{1} << data->log_alignment, Op::read,
                               memory.at(address)));
}

// clang checks a promise of alignment too. A false one is found when the address is used.
EXPORT void __ubsan_handle_alignment_assumption() {}

// A View's address arithmetic, so that each index is checked against its own axis.

template <int Rank>
HOT static void* locate(const tracer::AnyView<Rank>& view, int bytes,
                        const int64_t (&index)[Rank]) {
  const auto [address, inside] = view.at(index, bytes);
  if (running && !inside) {
    BadIndex& bad = running->bad_index = {address, view.data, Rank, {}, {}};
    std::copy_n(index, Rank, bad.index), std::copy_n(view.shape, Rank, bad.shape);
  } else if (running && address == running->bad_index.address) {
    running->bad_index.address = 0;
  }
  return reinterpret_cast<void*>(address);
}

VIEW_HOOKS

// Counting FLOPs.

__attribute__((noinline)) static void enter_arithmetic(Caller caller, int flops) {
  if (running) launch->scalar_flops += flops;
  enter_basic_block(caller);
}

// emulator/flops.py points each basic block at the hook that is named for its FLOPs.
#define FLOP_HOOK(n) \
  EXPORT void attnlab_cuda_flops_##n() { enter_arithmetic(CALLER, 0x##n); }
// clang-format off
#define FLOP_HOOKS(h)                                                                       \
  FLOP_HOOK(h##0) FLOP_HOOK(h##1) FLOP_HOOK(h##2) FLOP_HOOK(h##3) FLOP_HOOK(h##4) FLOP_HOOK(h##5) \
  FLOP_HOOK(h##6) FLOP_HOOK(h##7) FLOP_HOOK(h##8) FLOP_HOOK(h##9) FLOP_HOOK(h##a) FLOP_HOOK(h##b) \
  FLOP_HOOK(h##c) FLOP_HOOK(h##d) FLOP_HOOK(h##e) FLOP_HOOK(h##f)
FLOP_HOOKS(0) FLOP_HOOKS(1) FLOP_HOOKS(2) FLOP_HOOKS(3) FLOP_HOOKS(4) FLOP_HOOKS(5) FLOP_HOOKS(6)
FLOP_HOOKS(7) FLOP_HOOKS(8) FLOP_HOOKS(9) FLOP_HOOKS(a) FLOP_HOOKS(b) FLOP_HOOKS(c) FLOP_HOOKS(d)
FLOP_HOOKS(e) FLOP_HOOKS(f)
    // clang-format on
