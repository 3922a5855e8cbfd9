// Linked into each traced kernel. The symbols are hidden, so they replace the allocator and the
// block copies for the kernel's code alone, on any linker.
typedef __SIZE_TYPE__ size_t;

extern "C" {
int raise(int signal);
void* attnlab_trace_allocate(size_t bytes, size_t alignment, bool zeroed);
void* attnlab_trace_reallocate(void* block, size_t bytes);
void attnlab_trace_release(void* block);
void* attnlab_trace_copy(void* to, const void* from, size_t bytes);
void* attnlab_trace_fill(void* to, int byte, size_t bytes);
}

#define QUOTE(text) #text
#define LABEL(prefix, symbol) QUOTE(prefix) #symbol
#define REPLACE(result, symbol, parameters)                                                     \
  extern "C" __attribute__((visibility("hidden"))) result replaced_##symbol parameters __asm__( \
      LABEL(__USER_LABEL_PREFIX__, symbol));                                                    \
  result replaced_##symbol parameters

REPLACE(void*, malloc, (size_t bytes)) { return attnlab_trace_allocate(bytes, 1, false); }
REPLACE(void*, calloc, (size_t count, size_t each)) {
  return attnlab_trace_allocate(count * each, 1, true);
}
REPLACE(void*, aligned_alloc, (size_t alignment, size_t bytes)) {
  return attnlab_trace_allocate(bytes, alignment, false);
}
REPLACE(int, posix_memalign, (void** block, size_t alignment, size_t bytes)) {
  *block = attnlab_trace_allocate(bytes, alignment, false);
  return 0;
}
REPLACE(void*, realloc, (void* block, size_t bytes)) {
  return attnlab_trace_reallocate(block, bytes);
}
REPLACE(void*, memcpy, (void* to, const void* from, size_t bytes)) {
  return attnlab_trace_copy(to, from, bytes);
}
REPLACE(void*, mempcpy, (void* to, const void* from, size_t bytes)) {
  return static_cast<char*>(attnlab_trace_copy(to, from, bytes)) + bytes;
}
REPLACE(void*, memmove, (void* to, const void* from, size_t bytes)) {
  return attnlab_trace_copy(to, from, bytes);
}
REPLACE(void*, memset, (void* to, int byte, size_t bytes)) {
  return attnlab_trace_fill(to, byte, bytes);
}

// The mangled names of operator new, new[], delete and delete[]: plain, nothrow, sized, aligned.
#define NEW(symbol) \
  REPLACE(void*, symbol, (size_t bytes)) { return attnlab_trace_allocate(bytes, 1, false); }
#define ALIGNED_NEW(symbol)                                  \
  REPLACE(void*, symbol, (size_t bytes, size_t alignment)) { \
    return attnlab_trace_allocate(bytes, alignment, false);  \
  }
#define DELETE(symbol) \
  REPLACE(void, symbol, (void* block)) { attnlab_trace_release(block); }

NEW(_Znwm)
NEW(_Znam)
NEW(_ZnwmRKSt9nothrow_t)
NEW(_ZnamRKSt9nothrow_t)
ALIGNED_NEW(_ZnwmSt11align_val_t)
ALIGNED_NEW(_ZnamSt11align_val_t)
DELETE(free)
DELETE(_ZdlPv)
DELETE(_ZdaPv)
DELETE(_ZdlPvm)
DELETE(_ZdaPvm)
DELETE(_ZdlPvSt11align_val_t)
DELETE(_ZdaPvSt11align_val_t)
DELETE(_ZdlPvmSt11align_val_t)
DELETE(_ZdaPvmSt11align_val_t)

// libc++ sees that a sanitizer is on, and tells it which part of each vector or deque is in use.
REPLACE(void, __sanitizer_annotate_contiguous_container, ()) {}
REPLACE(void, __sanitizer_annotate_double_ended_contiguous_container, ()) {}

// Ends the kernel as an x86 processor would. SIGFPE is 8 on every system.
REPLACE(void, __ubsan_handle_divrem_overflow, ()) { raise(8); }
