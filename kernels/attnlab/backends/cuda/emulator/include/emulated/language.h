// The built-in variables, and what emulator/rewrite.py turns CUDA's own syntax into.
#pragma once

#include <type_traits>

#include "abi.h"

extern "C" __attribute__((visibility("default"))) const attnlab_cuda::Ids attnlab_cuda_ids;

// Not macros: host code often has variables of its own called gridDim and blockDim.
static constexpr const uint3& threadIdx = attnlab_cuda_ids.thread;
static constexpr const uint3& blockIdx = attnlab_cuda_ids.block;
static constexpr const dim3& blockDim = attnlab_cuda_ids.block_size;
static constexpr const dim3& gridDim = attnlab_cuda_ids.grid_size;
static const int warpSize = 32;

namespace attnlab_cuda {

constexpr unsigned launch_bounds(unsigned max_threads = 1024, unsigned = 0) { return max_threads; }

// As under nvcc, calling a kernel on the host converts its arguments once and launches it.
template <class Closure>
EMULATED void run(const void* kernel, const char* name, unsigned max_threads, Closure closure) {
  const Body body = {kernel,         name,
                     max_threads,    &closure,
                     sizeof closure, [](void* copy) { (*static_cast<Closure*>(copy))(); }};
  attnlab_cuda_run(&body);
}

// Blocks run one after another, so one static copy of a __shared__ variable serves them all.
template <class T>
struct Guarded {
  char before[kSharedGuardBytes];
  alignas(128) T value;
  char after[kSharedGuardBytes];
  Guarded(const char* name) { attnlab_cuda_variable(&value, sizeof value, name, Space::shared); }
};

template <class T, class Declaration, int Index>
Guarded<std::remove_const_t<T>> shared{Declaration::attnlab_name(Index)};

template <class Array>
EMULATED std::remove_extent_t<Array>* dynamic_shared(const char* name) {
  return static_cast<std::remove_extent_t<Array>*>(attnlab_cuda_dynamic_shared(name));
}

struct Variable {
  template <class T>
  Variable(T& variable, const char* name, Space space) {
    attnlab_cuda_variable(__builtin_addressof(variable), sizeof variable, name, space);
  }
};

template <class To, class From>
EMULATED To bits_as(From from) {
  union {
    uint64_t zero;
    From from;
    To to;
  } both = {0};
  both.from = from;
  return both.to;
}

}  // namespace attnlab_cuda
