// Each C library has its own name for the function behind assert, so the emulator brings the macro.
#include_next <assert.h>

#include "emulated/abi.h"

#ifndef NDEBUG
#undef assert
#define assert(...) \
  ((__VA_ARGS__) ? (void)0 : attnlab_cuda_assert_fail(#__VA_ARGS__, __FILE__, __LINE__))
#endif
