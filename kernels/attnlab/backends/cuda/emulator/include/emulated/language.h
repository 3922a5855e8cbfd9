// The built-in variables, and what emulator/rewrite.py turns CUDA's own syntax into.
#pragma once

#include <type_traits>
#include <utility>

#include "abi.h"

extern "C" __attribute__((visibility("default"))) const attnlab_cuda::Ids attnlab_cuda_ids;

// Not macros: host code often has variables of its own called gridDim and blockDim.
static constexpr const uint3& threadIdx = attnlab_cuda_ids.thread;
static constexpr const uint3& blockIdx = attnlab_cuda_ids.block;
static constexpr const dim3& blockDim = attnlab_cuda_ids.block_size;
static constexpr const dim3& gridDim = attnlab_cuda_ids.grid_size;
static const int warpSize = 32;

namespace attnlab_cuda {

EMULATED unsigned thread_id() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
EMULATED unsigned lane_id() { return thread_id() % 32; }

// Before a printf, so that a warp's lanes print together, as they do on a GPU.
EMULATED void converge() {
  if (attnlab_cuda_on_device()) attnlab_cuda_warp(WarpOp::active, ~0u, 0);
}

constexpr unsigned launch_bounds(unsigned max_threads = 1024, unsigned = 0, unsigned = 0) {
  return max_threads;
}

// Launches a kernel of this type, given a pointer to each argument.
template <class Signature>
struct ByAddress {
  static constexpr decltype(KernelFacts::call) call = nullptr;
};
template <class... Parameter>
struct ByAddress<void(Parameter...)> {
  template <size_t... n>
  static void unpack(const void* kernel, [[maybe_unused]] void** arguments,
                     std::index_sequence<n...>) {
    ((void (*)(Parameter...))kernel)(
        *static_cast<std::remove_reference_t<Parameter>*>(arguments[n])...);
  }
  static void call(const void* kernel, void** arguments) {
    unpack(kernel, arguments, std::index_sequence_for<Parameter...>());
  }
};

// emulator/kernel_table.py finds this, and `shared` below, by name in the assembly.
template <unsigned max_threads, class Signature = void>
inline constexpr KernelFacts facts = {max_threads < 1024 ? max_threads : 1024,
                                      ByAddress<Signature>::call};

// As under nvcc, calling a kernel on the host converts its arguments once and launches it.
template <class Closure>
EMULATED void run(const void* kernel, const char* name, const KernelFacts* facts, Closure closure) {
  const Body body = {kernel,         name,
                     facts,          &closure,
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
    if (space == Space::host_constant && !std::is_arithmetic_v<T>) return;
    attnlab_cuda_variable(__builtin_addressof(variable), sizeof variable, name, space);
  }
};

// For a variable that has no declaration to register it at: a template's instance, or a static one.
template <class T>
EMULATED T& registered(T& variable, const char* name, Space space) {
  if (attnlab_cuda_space_of((const void*)&variable) == Space::unchecked)
    Variable(variable, name, space);
  return variable;
}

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
