// The cp.async copies that a thread has started and has yet to wait for.
//
// A copy may land at any time between its start and its wait. So its bytes are marked as in flight
// for that long, and for the race check it is a write at both ends.
#pragma once

#include "memory.h"

namespace emulator {

// Why a copy was still in flight when its bytes were touched. ptx_findings.py has the words.
enum class Lapse { no_wait, not_committed, wait_too_shallow, no_barrier };

struct Copy {
  Region* region;
  Range to;
  char data[16];
  uint32_t site, tick;
  int64_t group, mmas_before;
  Lapse lapse;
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
  template <class Land>
  void wait(int64_t allowed, Land land) {
    completed = std::max(completed, committed - allowed);
    auto copy = in_flight.begin();
    for (; copy != in_flight.end() && copy->group < completed; ++copy) land(*copy);
    in_flight.erase(in_flight.begin(), copy);
    for (Copy& left : in_flight) {
      left.lapse = left.group == committed ? Lapse::not_committed : Lapse::wait_too_shallow;
    }
  }
};

}  // namespace emulator
