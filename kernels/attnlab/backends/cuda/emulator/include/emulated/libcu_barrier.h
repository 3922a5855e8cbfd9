// <cuda/barrier> and <cuda/pipeline>
#pragma once

#include <chrono>

#include "../cuda_pipeline.h"
#include "async_copy.h"
#include "libcu_atomic.h"

namespace cuda {

template <thread_scope Scope, class Completion = void>
class barrier {
  static_assert(::std::is_void_v<Completion>,
                "a barrier's completion function is not supported by the emulator: let one thread "
                "do that work between two waits");

 public:
  using arrival_token = uint64_t;

  barrier() = default;
  barrier(const barrier&) = delete;
  EMULATED explicit barrier(ptrdiff_t count) { init(this, count); }
  friend EMULATED void init(barrier* self, ptrdiff_t count) {
    attnlab_cuda_mbarrier_init(self, count);
  }

  static constexpr ptrdiff_t max() { return (1 << 20) - 1; }
  EMULATED arrival_token arrive(ptrdiff_t count = 1) {
    return attnlab_cuda_mbarrier_arrive(this, count, false);
  }
  EMULATED void arrive_and_drop() { attnlab_cuda_mbarrier_arrive(this, 1, true); }
  EMULATED void wait(arrival_token&& token) const {
    attnlab_cuda_mbarrier_wait(this, token, false);
  }
  EMULATED void wait_parity(bool parity) const { wait(parity); }
  EMULATED void arrive_and_wait() { wait(arrive()); }

  template <class Time>
  EMULATED bool try_wait_for(arrival_token&& token, Time) const {
    return attnlab_cuda_mbarrier_wait(this, token, true);
  }
  template <class Time>
  EMULATED bool try_wait_parity_for(bool parity, Time time) const {
    return try_wait_for(parity, time);
  }

  // What memcpy_async does once it has started a thread's copies.
  EMULATED void __track_copies() { attnlab_cuda_mbarrier_tie_copies(this); }

 private:
  uint64_t state_;
};

namespace device {
template <thread_scope Scope>
EMULATED uint64_t* barrier_native_handle(barrier<Scope>& barrier) {
  return reinterpret_cast<uint64_t*>(&barrier);
}
}  // namespace device

enum class pipeline_role { producer, consumer };

struct __pipeline_stage {
  barrier<thread_scope_block> produced, consumed;
};

template <thread_scope Scope, uint8_t Stages>
struct pipeline_shared_state {
  __pipeline_stage __stages[Stages];
};

// A ring of stages, each with a barrier for its producers and one for its consumers.
template <thread_scope Scope>
class pipeline {
 public:
  EMULATED pipeline(__pipeline_stage* stages, unsigned count, bool produces, bool consumes)
      : stages_(stages), count_(count), produces_(produces), consumes_(consumes) {}

  EMULATED void producer_acquire() {
    if (head_ >= count_) stages_[head_ % count_].consumed.wait_parity((head_ / count_ - 1) % 2);
  }
  EMULATED void producer_commit() {
    auto& produced = stages_[head_++ % count_].produced;
    produced.__track_copies(), produced.arrive();
  }
  EMULATED void consumer_wait() {
    stages_[tail_ % count_].produced.wait_parity(tail_ / count_ % 2);
  }
  EMULATED void consumer_release() { stages_[tail_++ % count_].consumed.arrive(); }

  EMULATED bool quit() {
    for (unsigned n = 0; n < count_; ++n) {
      if (produces_) stages_[n].produced.arrive_and_drop();
      if (consumes_) stages_[n].consumed.arrive_and_drop();
    }
    return produces_ = consumes_ = false;
  }

  void __track_copies() {}

 private:
  __pipeline_stage* stages_;
  unsigned count_, head_ = 0, tail_ = 0;
  bool produces_, consumes_;
};

// A thread's own pipeline is its cp.async groups.
template <>
class pipeline<thread_scope_thread> {
 public:
  void producer_acquire() {}
  EMULATED void producer_commit() { __pipeline_commit(), ++in_flight_; }
  EMULATED void consumer_wait() { __wait_prior(in_flight_ ? in_flight_ - 1 : 0); }
  void consumer_release() {}
  bool quit() { return true; }

  EMULATED void __wait_prior(unsigned newest) {
    __pipeline_wait_prior(newest);
    in_flight_ = min(in_flight_, newest);
  }
  void __track_copies() {}

 private:
  unsigned in_flight_ = 0;
};

EMULATED pipeline<thread_scope_thread> make_pipeline() { return {}; }

template <class Group, thread_scope Scope, uint8_t Stages>
EMULATED pipeline<Scope> __make_pipeline(const Group& group,
                                         pipeline_shared_state<Scope, Stages>* state,
                                         size_t producers, size_t consumers, bool produces,
                                         bool consumes) {
  for (unsigned n = 0; n < Stages && group.thread_rank() == 0; ++n) {
    init(&state->__stages[n].produced, producers), init(&state->__stages[n].consumed, consumers);
  }
  group.sync();
  return {state->__stages, Stages, produces, consumes};
}

template <class Group, class State>
EMULATED auto make_pipeline(const Group& group, State* state) {
  return __make_pipeline(group, state, group.size(), group.size(), true, true);
}

template <class Group, class State>
EMULATED auto make_pipeline(const Group& group, State* state, size_t producers) {
  const bool produces = group.thread_rank() < producers;
  return __make_pipeline(group, state, producers, group.size() - producers, produces, !produces);
}

template <class Group, class State>
EMULATED auto make_pipeline(const Group& group, State* state, pipeline_role role) {
  const bool produces = role == pipeline_role::producer;
  const size_t producers = group.__count(produces);
  return __make_pipeline(group, state, producers, group.size() - producers, produces, !produces);
}

template <uint8_t Newest>
EMULATED void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>& pipeline) {
  pipeline.__wait_prior(Newest);
}

template <thread_scope Scope>
EMULATED void pipeline_producer_commit(pipeline<thread_scope_thread>&, barrier<Scope>& barrier) {
  barrier.__track_copies();
}

template <class Group, class Size, class Sync>
EMULATED auto memcpy_async(const Group& group, void* to, const void* from, Size size, Sync& sync)
    -> decltype(sync.__track_copies()) {
  attnlab_cuda::copy_async(group, to, from, size);
  sync.__track_copies();
}

template <class Size, class Sync>
EMULATED void memcpy_async(void* to, const void* from, Size size, Sync& sync) {
  cuda::memcpy_async(attnlab_cuda::ThisThread(), to, from, size, sync);
}

}  // namespace cuda
