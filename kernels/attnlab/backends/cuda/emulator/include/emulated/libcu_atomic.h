// <cuda/atomic> and <cuda/semaphore>
#pragma once

#include <atomic>

#include "../cuda_runtime.h"

namespace cuda {

namespace std {
using namespace ::std;
}

using ::std::memory_order, ::std::memory_order_relaxed, ::std::memory_order_consume,
    ::std::memory_order_acquire, ::std::memory_order_release, ::std::memory_order_acq_rel,
    ::std::memory_order_seq_cst;

enum thread_scope {
  thread_scope_system,
  thread_scope_device,
  thread_scope_block,
  thread_scope_thread = 10
};

// Every atomic acquires here, so only a release needs a fence.
EMULATED void atomic_thread_fence(memory_order order, thread_scope scope = thread_scope_system) {
  const bool releases = order == memory_order_release || order == memory_order_acq_rel ||
                        order == memory_order_seq_cst;
  if (releases && attnlab_cuda_on_device()) attnlab_cuda_fence(scope < thread_scope_block);
}

}  // namespace cuda

namespace attnlab_cuda {

// `Place` is a T, or a reference to one.
template <class T, cuda::thread_scope Scope, class Place>
class Atomic {
  using Order = std::memory_order;
  static constexpr Order kStrongest = std::memory_order_seq_cst;

 public:
  using value_type = T;

  Atomic() = default;
  constexpr Atomic(Place value) : value_(value) {}

#define EMULATED_FETCH(name, new_value)                  \
  EMULATED T name(T x, Order order = kStrongest) const { \
    cuda::atomic_thread_fence(order, Scope);             \
    T* const address = const_cast<T*>(&value_);          \
    if (attnlab_cuda_on_device()) {                      \
      EMULATED_UPDATE(T, new_value, false)               \
    }                                                    \
    const T old = *address;                              \
    return *address = new_value, old;                    \
  }
  EMULATED_FETCH(exchange, x)
  EMULATED_FETCH(fetch_add, old + x)
  EMULATED_FETCH(fetch_sub, old - x)
  EMULATED_FETCH(fetch_and, (old & x))
  EMULATED_FETCH(fetch_or, old | x)
  EMULATED_FETCH(fetch_xor, old ^ x)
  EMULATED_FETCH(fetch_min, x < old ? x : old)
  EMULATED_FETCH(fetch_max, x > old ? x : old)

  EMULATED T load(Order = kStrongest) const {
    return attnlab_cuda_on_device() ? atomic_load(const_cast<T*>(&value_)) : value_;
  }

  // It sets the value, so what was there before need not have been one.
  EMULATED void store(T x, Order order = kStrongest) const {
    if (attnlab_cuda_on_device()) attnlab_cuda_atomic_only_stores();
    exchange(x, order);
  }

  EMULATED bool compare_exchange_strong(T& expected, T x, Order order = kStrongest,
                                        Order = kStrongest) const {
    cuda::atomic_thread_fence(order, Scope);
    const uint64_t wanted = bits_as<uint64_t>(expected);
    expected = swap_if(const_cast<T*>(&value_), wanted, x);
    return bits_as<uint64_t>(expected) == wanted;
  }

  EMULATED bool compare_exchange_weak(T& expected, T x, Order order = kStrongest,
                                      Order = kStrongest) const {
    return compare_exchange_strong(expected, x, order);
  }

  EMULATED void wait(T old, Order = kStrongest) const {
    while (load() == old) continue;
  }
  void notify_one() const {}
  void notify_all() const {}

  EMULATED operator T() const { return load(); }
  EMULATED T operator=(T x) const { return store(x), x; }
  EMULATED T operator+=(T x) const { return fetch_add(x) + x; }
  EMULATED T operator-=(T x) const { return fetch_sub(x) - x; }
  EMULATED T operator&=(T x) const { return fetch_and(x) & x; }
  EMULATED T operator|=(T x) const { return fetch_or(x) | x; }
  EMULATED T operator^=(T x) const { return fetch_xor(x) ^ x; }
  EMULATED T operator++() const { return *this += 1; }
  EMULATED T operator--() const { return *this -= 1; }
  EMULATED T operator++(int) const { return fetch_add(1); }
  EMULATED T operator--(int) const { return fetch_sub(1); }

 private:
  static EMULATED T swap_if(T* address, uint64_t wanted, T x) {
    if (attnlab_cuda_on_device()) {
      EMULATED_UPDATE(T, bits_as<uint64_t>(old) == wanted ? x : old, true)
    }
    return bits_as<uint64_t>(*address) == wanted ? std::exchange(*address, x) : *address;
  }

  Place value_;
};

}  // namespace attnlab_cuda

namespace cuda {

template <class T, thread_scope Scope = thread_scope_system>
struct atomic : attnlab_cuda::Atomic<T, Scope, T> {
  using attnlab_cuda::Atomic<T, Scope, T>::Atomic, attnlab_cuda::Atomic<T, Scope, T>::operator=;
};

template <class T, thread_scope Scope = thread_scope_system>
struct atomic_ref : attnlab_cuda::Atomic<T, Scope, T&> {
  explicit atomic_ref(T& value) : attnlab_cuda::Atomic<T, Scope, T&>(value) {}
  using attnlab_cuda::Atomic<T, Scope, T&>::operator=;
};

template <thread_scope Scope, ptrdiff_t = INT_MAX>
class counting_semaphore {
 public:
  constexpr explicit counting_semaphore(int count = 0) : count_(count) {}

  EMULATED void release(int count = 1) { count_ += count; }
  EMULATED bool try_acquire() {
    for (int old = count_.load(); old > 0;) {
      if (count_.compare_exchange_weak(old, old - 1, memory_order_acquire)) return true;
    }
    return false;
  }
  EMULATED void acquire() {
    while (!try_acquire()) continue;
  }

 private:
  atomic<int, Scope> count_;
};

template <thread_scope Scope>
using binary_semaphore = counting_semaphore<Scope, 1>;

namespace std {
template <class T>
using atomic = cuda::atomic<T>;
template <class T>
using atomic_ref = cuda::atomic_ref<T>;
}  // namespace std

}  // namespace cuda
