// Every barrier within a block is a count of arrivals that starts afresh in each phase.
//
// __syncthreads, bar.sync and bar.arrive name one by its number, and an mbarrier by its address.
// A thread may arrive without waiting, and wait without having arrived.
#pragma once

#include "ordering.h"
#include "scheduler.h"

namespace emulator {

struct Barrier {
  int64_t expected = 0, pending = 0;  // arrivals in each phase, and still to come in this one
  uint64_t phase = 0;
  int votes = 0, completed_votes = 0;
  Arrivals arrivals;
  SharedClock completed;    // what the phases so far pass on
  bool has_copies = false;  // some cp.async lands when a phase is waited for

  // Returns whether that completes the phase.
  bool arrive(uint32_t thread, int64_t count) {
    ordering.release(thread, arrivals);
    if (pending -= count) return false;
    ++phase, pending = expected, completed_votes = std::exchange(votes, 0);
    completed = std::make_shared<Clock>(*arrivals.clock);
    return true;
  }
};

class Barriers {
 public:
  static constexpr int kNamed = 16;

  // These wait for every thread that has not exited, so the block's scheduler completes them.
  static inline Barrier of_whole_block[kNamed], of_grid;

  static bool is_for_all(const Barrier* barrier) {
    return barrier == &of_grid || (barrier >= of_whole_block && barrier < of_whole_block + kNamed);
  }

  bool any() const { return !counted_.empty(); }
  void clear() { counted_.clear(); }

  Barrier& init(Address key, int64_t count) { return counted_[key] = {count, count}; }

  Barrier* find(Address key) {
    const auto found = counted_.find(key);
    return found == counted_.end() ? nullptr : &found->second;
  }

  // For a barrier whose count comes with each arrival.
  Barrier& counting(Address key, int64_t count) {
    Barrier& barrier = counted_[key];
    if (barrier.pending == barrier.expected) barrier.pending = barrier.expected = count;
    return barrier;
  }

 private:
  std::map<Address, Barrier> counted_;
};

}  // namespace emulator
