// Which accesses are ordered, whatever the schedule. Two that are not, one of them a write, race.
//
// A tick goes up at every launch, block, barrier, __syncwarp and fence, and each access is stamped
// with it. The verdict depends on the synchronisation alone, not on which thread happened to run
// first, so a race is found on every run.
#pragma once

#include "release_acquire.h"
#include "requests.h"

namespace emulator {

// What the threads that have arrived at a barrier pass on to those that wait for it.
struct Arrivals {
  std::shared_ptr<Clock> clock;
  SharedClock last_joined;  // most of them know the same
};

class Ordering {
 public:
  uint32_t launch_tick = 0, block_tick = 0;

  void start_launch() {
    launch_tick = advance();
    block_ticks_.clear();
    release_acquire_ = {};
  }

  void start_block() {
    barrier();
    block_tick = barrier_tick_;
    block_ticks_.push_back(block_tick);
    release_acquire_.start_block();
  }

  uint32_t now() const { return tick_; }
  bool is_before_last_barrier(uint32_t tick) const { return tick < barrier_tick_; }

  // Of the whole block.
  void barrier() {
    barrier_tick_ = advance();
    if (!std::exchange(has_clocks_, false)) return;
    for (Knowledge& known : known_) known.clock = nullptr;
  }

  // Any other barrier is a release by each thread that arrives, and an acquire by each that waits.
  void release(uint32_t thread, Arrivals& arrivals) {
    if (!arrivals.clock) arrivals.clock = std::make_shared<Clock>();
    Clock& clock = *arrivals.clock;
    const Knowledge& known = known_[thread];
    if (known.clock && known.clock != arrivals.last_joined) {
      join(clock, *(arrivals.last_joined = known.clock));
    }
    uint32_t* warp = &clock[thread / kWarp * kWarp];
    for (int lane = 0; lane < kWarp; ++lane) warp[lane] = std::max(warp[lane], known.synced[lane]);
    clock[thread] = advance();
  }

  void acquire(uint32_t thread, const SharedClock& clock) {
    known_[thread].clock = joined(known_[thread].clock, clock);
    has_clocks_ = true;
  }

  // No lane goes on from an ldmatrix until all have executed it, so its reads are over for them
  // all.
  void complete_ldmatrix(int first_thread) {
    advance();
    for (int lane = 0; lane < kWarp; ++lane) known_[first_thread + lane].ldmatrix_tick = tick_;
  }

  // Each lane learns of the others' accesses so far, and of all that they had learnt of.
  void sync_warp(int first_thread, uint32_t lanes) {
    std::array<uint32_t, kWarp> known = {};
    if (~lanes) {
      for_each_lane(lanes, [&](int lane) {
        for (int other = 0; other < kWarp; ++other) {
          known[other] = std::max(known[other], known_[first_thread + lane].synced[other]);
        }
      });
    }
    advance();
    for_each_lane(lanes, [&](int lane) { known[lane] = tick_; });
    for_each_lane(lanes, [&](int lane) { known_[first_thread + lane].synced = known; });
    if (!has_clocks_) return;
    SharedClock all;
    for_each_lane(lanes, [&](int lane) { all = joined(all, known_[first_thread + lane].clock); });
    for_each_lane(lanes, [&](int lane) { known_[first_thread + lane].clock = all; });
  }

  void fence(bool across_blocks) { release_acquire_.fence(advance(), across_blocks); }

  void atomic(Address address, uint32_t thread) {
    release_acquire_.atomic(address, Stamp::of(tick_, 0, true, thread), past(thread));
  }

  // Before an atomic whose result is used. That tells the thread how many came first, so it may
  // reset the address, as the last taker of a ticket does: only its own atomic need precede that.
  // A plain read still races with the others, or a missing barrier would be hidden from the thread
  // that happens to run last.
  void observe_atomics(History& history, uint32_t thread) {
    auto& [kept, freed] = history.reads;
    if (freed.is_atomic()) {
      if (kept.is_atomic() && past(thread).holds(kept)) kept = freed;
      freed = {};
    }
    if (kept.is_atomic()) kept.bits |= Stamp::kObserved;
  }

  // The position in the grid of the block that was running at this tick.
  size_t block_at(uint32_t tick) const {
    const auto later = std::upper_bound(block_ticks_.begin(), block_ticks_.end(), tick);
    return later - block_ticks_.begin() - 1;
  }

  // Notes an access, and returns an earlier one that races with it, or one whose tick is 0.
  HOT Stamp access(History& history, uint32_t horizon, Op op, uint32_t thread, uint32_t site) {
    const Stamp now = Stamp::of(tick_, site, op == Op::atomic, thread);
    const auto unordered = [&](Stamp then) __attribute__((always_inline)) {
      return then.tick() >= horizon && !past(thread).holds(then);
    };
    const auto races = [&](Stamp then) {
      return !(then.is_atomic() && op == Op::atomic) &&
             !release_acquire_.orders(then, past(thread));
    };

    Stamp other = {}, *reads = history.reads;
    if (unordered(history.write) && races(history.write)) other = history.write;
    if (op != Op::read || Stamp{reads[0].bits | reads[1].bits}.is_atomic()) {
      for (Stamp read : history.reads) {
        const bool conflicts = op == Op::read ? read.is_atomic() : !read.is_observed();
        if (!other.bits && conflicts && unordered(read) && races(read)) other = read;
      }
    }

    // An access replaces an earlier one in the history only if no race is lost by that.
    const auto covers = [&](Stamp then) __attribute__((always_inline)) {
      // In shared memory, where the horizon is the block's start, a barrier retires everything.
      if (then.tick() < (horizon == block_tick ? barrier_tick_ : horizon)) return true;
      return then.is_atomic() == (op == Op::atomic) && !unordered(then);
    };
    if (op == Op::write) {
      history.write = now;
    } else if (covers(reads[0])) {
      reads[0] = now;
    } else if (same_warp(reads[0], reads[1]) || !unordered(reads[1])) {
      reads[1] = now;  // two readers from different warps cannot both be ordered by a __syncwarp
    }
    return other;
  }

 private:
  uint32_t advance() {
    if (++tick_ == UINT32_MAX) report.stop(finding("too-long"));
    return tick_;
  }

  HOT Past past(uint32_t thread) const {
    return {thread, block_tick, barrier_tick_, &known_[thread]};
  }

  SharedClock joined(const SharedClock& a, const SharedClock& b) {
    if (!a || !b || a == b) return a ? a : b;
    if (a != last_join_.a || b != last_join_.b) {
      const auto both = std::make_shared<Clock>(*a);
      join(*both, *b);
      last_join_ = {a, b, both};
    }
    return last_join_.both;
  }

  bool same_warp(Stamp a, Stamp b) const { return a.warp() == b.warp() && a.tick() >= block_tick; }

  uint32_t tick_ = 0, barrier_tick_ = 0;
  std::vector<uint32_t> block_ticks_;
  ReleaseAcquire release_acquire_;
  Knowledge known_[kMaxThreads];
  bool has_clocks_ = false;
  struct {
    SharedClock a, b, both;
  } last_join_;
};

inline Ordering ordering;

}  // namespace emulator
