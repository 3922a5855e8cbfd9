// What emulated code asks of the runtime in emulator/runtime, which includes this file too.
#pragma once

#include <stdint.h>

#include "vectors.h"

namespace attnlab_cuda {

enum class Space { global, shared, constant, managed, pinned, unchecked, local, host_constant };
enum class WarpOp {
  sync,
  shuffle,
  shuffle_up,
  shuffle_down,
  shuffle_xor,
  ballot,
  match,
  active,
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  mma,
  ldmatrix,
};

template <class T>
struct Four {
  T r0, r1, r2, r3;
};

enum class Element : uint8_t { f16, bf16, tf32, f32, f64, s8, u8, s32 };

// An mma of a [rows, depth] and b [depth, 8].
struct MmaForm {
  Element a, b, sums;
  uint8_t rows, depth;
};

struct KernelFacts {
  unsigned max_threads;
  void (*call)(const void* kernel, void** arguments);  // null unless its file launches by address
};

struct Ids {
  uint3 thread, block;
  dim3 block_size, grid_size;
};

// A kernel's body, as a closure that holds its arguments. Each thread runs a copy.
struct Body {
  const void* kernel;  // its address, by which cudaFuncSetAttribute knows it
  const char* name;
  const KernelFacts* facts;
  const void* closure;
  size_t closure_bytes;
  void (*invoke)(void* closure);
};

constexpr size_t kTileWords = 4;  // a value that a tile of several warps passes round has no more
constexpr size_t kSharedGuardBytes = 256 << 10;
// C++ gives a function no way to take its own address. So each kernel starts at a multiple of
// this, and attnlab_cuda_this_kernel, which it calls first, rounds its return address down.
constexpr size_t kKernelAlignment = 4096;

}  // namespace attnlab_cuda

#pragma GCC visibility push(default)
extern "C" {
void attnlab_cuda_configure(dim3 grid, dim3 block, size_t shared_bytes = 0,
                            struct CUstream_st* stream = nullptr, bool is_cooperative = false);
void attnlab_cuda_register_kernels(const void* const* table);
void attnlab_cuda_note_suggestion(const void* kernel, int block_size);
const void* attnlab_cuda_this_kernel();
void attnlab_cuda_run(const attnlab_cuda::Body* body);
void attnlab_cuda_variable(const volatile void* address, size_t bytes, const char* name,
                           attnlab_cuda::Space space);
void* attnlab_cuda_dynamic_shared(const char* name);
bool attnlab_cuda_on_device();
int64_t attnlab_cuda_clock();
attnlab_cuda::Space attnlab_cuda_space_of(const void* pointer);
[[noreturn]] void attnlab_cuda_refuse(const char* name);
// Barriers. These two return the number of votes. A count of 0 is all threads that have not exited.
int attnlab_cuda_barrier(bool vote);
int attnlab_cuda_named_barrier(unsigned number, unsigned count, bool waits, bool vote);
// Of `size` neighbouring threads. Each posts a value, and all of them can then be read.
const void* attnlab_cuda_tile_barrier(unsigned size, const void* value, size_t bytes);
void attnlab_cuda_tile_read(const void* posted, unsigned rank, void* value, size_t bytes);
bool attnlab_cuda_is_cooperative();
void attnlab_cuda_grid_barrier();
// A barrier in shared memory. An arrival returns its phase, whose parity is what a wait needs.
void attnlab_cuda_mbarrier_init(void* barrier, int64_t count);
uint64_t attnlab_cuda_mbarrier_arrive(const void* barrier, int64_t count, bool drops);
bool attnlab_cuda_mbarrier_wait(const void* barrier, uint64_t phase, bool polls);
void attnlab_cuda_mbarrier_tie_copies(const void* barrier);
uint64_t attnlab_cuda_warp(attnlab_cuda::WarpOp op, unsigned mask, uint64_t value, int operand = 0,
                           int width = 32);
void attnlab_cuda_fence(bool across_blocks);
// These two say that the next atomic's result is dropped, and that it does not read at all.
void attnlab_cuda_result_unused();
void attnlab_cuda_atomic_only_stores();
// An atomic: `begin` checks it and reads the old value, and `commit` stores the new one.
uint64_t attnlab_cuda_atomic_begin(void* address, size_t bytes, bool compares);
void attnlab_cuda_atomic_commit(void* address, size_t bytes, uint64_t value);
[[noreturn]] void attnlab_cuda_assert_fail(const char* condition, const char* file, unsigned line);
[[noreturn]] void attnlab_cuda_not_implemented();
// Inline PTX. An address in shared memory is a number below 2^32, as on a GPU.
uint64_t attnlab_cuda_ptx_to_shared(const void* pointer);
void* attnlab_cuda_ptx_from_shared(uint64_t address);
void* attnlab_cuda_ptx_shared_operand(uint64_t address);
// The sums pass as floats, whatever their bits mean.
attnlab_cuda::Four<float> attnlab_cuda_ptx_mma(attnlab_cuda::MmaForm form, uint32_t a0, uint32_t a1,
                                               uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1,
                                               float c0, float c1, float c2, float c3);
attnlab_cuda::Four<uint32_t> attnlab_cuda_ptx_ldmatrix(uint64_t address, int matrices,
                                                       bool transposes);
void attnlab_cuda_ptx_copy(uint64_t to, uint64_t from, uint32_t bytes, uint32_t source_bytes,
                           uint32_t least_bytes);
void attnlab_cuda_ptx_commit();
void attnlab_cuda_ptx_wait(int groups_allowed);
// a b + c, a b, a / b or the root of a, rounded to so many bytes as "rz", "rd" or "ru" says.
double attnlab_cuda_directed(const char* mode, char operation, double a, double b, double c,
                             int bytes);
double attnlab_cuda_erfcinv(double y);
uint16_t attnlab_cuda_narrow(double value, int exponent_bits, const char* mode = "rn");
float attnlab_cuda_widen_half(uint16_t bits);
float attnlab_cuda_widen_bfloat16(uint16_t bits);
}
#pragma GCC visibility pop
