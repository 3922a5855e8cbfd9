// A block that waits for the rest of the grid. The others need its stacks and its shared memory.
#pragma once

#include "barriers.h"

namespace emulator {

class ParkedBlock {
 public:
  ParkedBlock(uint32_t size, Barriers&& barriers)
      : threads_(threads, threads + size), barriers_(std::move(barriers)) {
    for (Thread* thread = threads + size; thread-- > threads;) {
      const Address top = reinterpret_cast<Address>(thread->stack_pointer);
      if (thread->stack.size) save({top, thread->stack.end() - top});
      scheduler->retire(*thread);
    }
    for (const auto& [begin, region] : memory.regions) {
      if (region->space != Space::shared || region->entered_at != ordering.block_tick) continue;
      shared_.push_back(region.get());
      save(region->data);
      save({reinterpret_cast<Address>(region->state(region->data.begin)), region->data.size});
    }
  }

  void resume(Barriers& barriers) {
    for (const auto& [begin, bytes] : saved_)
      bytes.copy(reinterpret_cast<char*>(begin), bytes.size());
    for (Region* region : shared_) region->entered_at = region->horizon = ordering.block_tick;
    for (Thread& thread : threads_) {
      if (thread.stack.size) stacks.claim(thread.stack);
      if (thread.state == State::at_barrier) thread.state = State::ready;
      threads[thread.id] = std::move(thread);
    }
    barriers = std::move(barriers_);
  }

 private:
  void save(Range range) {
    saved_.emplace_back(range.begin, std::string(reinterpret_cast<char*>(range.begin), range.size));
  }

  std::vector<Thread> threads_;
  Barriers barriers_;
  std::vector<Region*> shared_;
  std::vector<std::pair<Address, std::string>> saved_;
};

}  // namespace emulator
