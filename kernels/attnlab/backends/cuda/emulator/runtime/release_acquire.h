// Release and acquire: a thread writes, fences, and does an atomic. A thread that does a later
// atomic on that address may then read what was written, with no barrier between the two.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "past.h"

namespace emulator {

class ReleaseAcquire {
 public:
  void start_block() { acquires_.clear(), released_.clear(), block_fence_ = grid_fence_ = 0; }

  void fence(uint32_t tick, bool across_blocks) {
    block_fence_ = tick;
    if (across_blocks) grid_fence_ = tick;
  }

  HOT void atomic(Address address, Stamp now, Past past) {
    if (block_fence_ || !releases_.empty()) exchange(address, now, past);
  }

  COLD bool orders(Stamp then, Past past) const {
    std::vector<Acquired> waiting = acquired_by(past);
    std::unordered_map<Address, size_t> searched;
    while (!waiting.empty()) {
      const auto [address, count] = waiting.back();
      waiting.pop_back();
      const size_t done = searched[address];
      searched[address] = std::max(done, count);
      for (size_t n = count; n > done; --n) {
        const Release& release = releases_.at(address)[n - 1];
        const bool same_block = release.past.block_tick == past.block_tick;
        Past theirs = release.past;
        theirs.known = &release.known;
        if (then.tick() < (same_block ? release.block_fence : release.grid_fence) &&
            theirs.holds(then)) {
          return true;
        }
        waiting.insert(waiting.end(), release.inherited.begin(), release.inherited.end());
      }
    }
    return false;
  }

 private:
  using Acquired = std::pair<Address, size_t>;  // the first so many releases at an address

  struct Release {
    Past past;
    Knowledge known;
    uint32_t block_fence, grid_fence;
    std::vector<Acquired> inherited;
  };

  struct Acquire {
    Stamp at;
    size_t count;
  };

  std::vector<Acquired> acquired_by(Past past, Address except = 0) const {
    std::vector<Acquired> found;
    for (const auto& [key, acquire] : acquires_) {
      if (key.first != except && past.holds(acquire.at))
        found.push_back({key.first, acquire.count});
    }
    return found;
  }

  __attribute__((noinline)) void exchange(Address address, Stamp now, Past past) {
    if (const auto found = releases_.find(address); found != releases_.end()) {
      Acquire& acquire = acquires_[{address, past.thread}];
      if (acquire.count < found->second.size()) acquire = {now, found->second.size()};
    }
    // A thread that spins on one address has nothing new to release each time round.
    const uint64_t state = uint64_t{block_fence_} << 32 | past.barrier_tick;
    if (!block_fence_ || std::exchange(released_[{address, past.thread}], state) == state) return;
    releases_[address].push_back(
        {past, *past.known, block_fence_, grid_fence_, acquired_by(past, address)});
  }

  std::unordered_map<Address, std::vector<Release>> releases_;
  std::map<std::pair<Address, uint32_t>, Acquire>
      acquires_;  // by address and thread, in this block
  std::map<std::pair<Address, uint32_t>, uint64_t> released_;
  uint32_t block_fence_ = 0, grid_fence_ = 0;  // the ticks of this block's last fences
};

}  // namespace emulator
