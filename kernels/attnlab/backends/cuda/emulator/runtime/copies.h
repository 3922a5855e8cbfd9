// The cp.async copies that a thread has started and has yet to wait for.
//
// A copy may land at any time between its start and its wait. So its bytes are marked as in flight
// for that long, and for the race check it is a write at both ends.
#pragma once

#include "ordering.h"

namespace emulator {

// Why a copy was still in flight when its bytes were touched. ptx_findings.py has the words.
enum class Lapse { no_wait, not_committed, wait_too_shallow, no_barrier };

struct Barrier;

struct Copy {
  Region* region;
  Range to;
  char data[16];
  uint32_t site, tick;
  int64_t group, mmas_before;
  Lapse lapse;
  const Barrier* barrier;  // if it is tied to one, a wait for this phase lands it too
  uint64_t phase;
};

struct Copies {
  std::vector<Copy> in_flight;           // oldest first
  int64_t committed = 0, completed = 0;  // groups
  int64_t mmas = 0;

  void clear() { in_flight.clear(), committed = completed = 0; }

  template <class Test>
  const Copy* find(Test test) const {
    const auto found = std::find_if(in_flight.begin(), in_flight.end(), test);
    return found == in_flight.end() ? nullptr : &*found;
  }

  // cp.async.wait_group: all but the newest `allowed` groups land.
  void wait(int64_t allowed, uint32_t thread, Sites& sites) {
    completed = std::max(completed, committed - allowed);
    auto copy = in_flight.begin();
    for (; copy != in_flight.end() && copy->group < completed; ++copy) {
      land(*copy, sites);
      Region& region = *copy->region;
      History* history = region.history(copy->to.begin);
      for (size_t i = 0; i < copy->to.size >> region.grain; ++i) {
        // Whatever touched these bytes in the meantime has been reported already.
        ordering.access(history[i], region.horizon, Op::write, thread, copy->site);
      }
    }
    in_flight.erase(in_flight.begin(), copy);
    for (Copy& left : in_flight) {
      left.lapse = left.group == committed ? Lapse::not_committed : Lapse::wait_too_shallow;
    }
  }

  void tie_to(const Barrier* barrier, uint64_t phase) {
    for (Copy& copy : in_flight) {
      if (!copy.barrier) copy.barrier = barrier, copy.phase = phase;
    }
  }

  void land_tied(const Barrier* barrier, uint64_t completed_phases, Sites& sites) {
    std::erase_if(in_flight, [&](const Copy& copy) {
      const bool is_due = copy.barrier == barrier && copy.phase < completed_phases;
      if (is_due) land(copy, sites);
      return is_due;
    });
  }

 private:
  void land(const Copy& copy, Sites& sites) const {
    memcpy(reinterpret_cast<void*>(copy.to.begin), copy.data, copy.to.size);
    copy.region->mark(copy.to, kWritten);
    if (mmas > copy.mmas_before) sites[copy.site].overlapped_bytes += copy.to.size;
  }
};

}  // namespace emulator
