// What a thread knows to have happened in its block.
#pragma once

#include "memory.h"

namespace emulator {

// A vector clock: it covers the accesses that thread t made before the tick at [t].
using Clock = std::array<uint32_t, kMaxThreads>;
using SharedClock = std::shared_ptr<const Clock>;  // null covers nothing

inline void join(Clock& clock, const Clock& other) {
  for (size_t t = 0; t < clock.size(); ++t) clock[t] = std::max(clock[t], other[t]);
}

// The two common cases, __syncthreads and __syncwarp, are kept apart from the clock for speed.
struct Knowledge {
  std::array<uint32_t, kWarp> synced = {};  // the clock's entries for the lanes of its own warp
  uint32_t ldmatrix_tick = 0;               // when its warp last completed one
  SharedClock clock;
};

struct Past {
  uint32_t thread, block_tick, barrier_tick;
  const Knowledge* known;

  HOT bool holds(Stamp then) const {
    if (then.tick() < barrier_tick) return then.tick() >= block_tick;
    if (then.thread() == thread) return true;
    if (then.warp() == thread / kWarp) {
      if (then.tick() < known->synced[then.thread() % kWarp]) return true;
      if (then.is_by_whole_warp() && then.tick() < known->ldmatrix_tick) return true;
    }
    return known->clock && then.tick() < (*known->clock)[then.thread()];
  }
};

}  // namespace emulator
