// The C functions for cp.async and for mbarrier.
#pragma once

#include "cuda_runtime.h"

using __mbarrier_t = uint64_t;
using __mbarrier_token_t = uint64_t;

EMULATED void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  attnlab_cuda_ptx_copy(__cvta_generic_to_shared(to), size_t(from), bytes, bytes - zeros, 4);
}
EMULATED void __pipeline_commit() { attnlab_cuda_ptx_commit(); }
EMULATED void __pipeline_wait_prior(size_t groups) { attnlab_cuda_ptx_wait(groups); }
EMULATED void __pipeline_arrive_on(__mbarrier_t* barrier) {
  attnlab_cuda_mbarrier_tie_copies(barrier);
}

EMULATED uint32_t __mbarrier_maximum_count() { return (1 << 20) - 1; }
EMULATED void __mbarrier_init(__mbarrier_t* barrier, uint32_t count) {
  attnlab_cuda_mbarrier_init(barrier, count);
}
EMULATED void __mbarrier_inval(__mbarrier_t*) {}
EMULATED __mbarrier_token_t __mbarrier_arrive(__mbarrier_t* barrier) {
  return attnlab_cuda_mbarrier_arrive(barrier, 1, false);
}
EMULATED __mbarrier_token_t __mbarrier_arrive_and_drop(__mbarrier_t* barrier) {
  return attnlab_cuda_mbarrier_arrive(barrier, 1, true);
}
EMULATED bool __mbarrier_test_wait(__mbarrier_t* barrier, __mbarrier_token_t token) {
  return attnlab_cuda_mbarrier_wait(barrier, token, true);
}
EMULATED bool __mbarrier_test_wait_parity(__mbarrier_t* barrier, bool parity) {
  return __mbarrier_test_wait(barrier, parity);
}
EMULATED bool __mbarrier_try_wait(__mbarrier_t* barrier, __mbarrier_token_t token, uint32_t) {
  return __mbarrier_test_wait(barrier, token);
}
EMULATED bool __mbarrier_try_wait_parity(__mbarrier_t* barrier, bool parity, uint32_t) {
  return __mbarrier_test_wait(barrier, parity);
}
