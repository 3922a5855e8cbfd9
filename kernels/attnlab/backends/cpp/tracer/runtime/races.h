// Finds two threads touching one byte between the same two barriers, one of them writing,
// with no lock in common. No timing is involved, so a race is found on every run.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "heap.h"

namespace tracer {

using Locks = uint16_t;  // a bit for each lock held

class Races {
 public:
  std::string first_race;  // as JSON

  // A barrier, or the start or end of a parallel region: earlier accesses can race no longer.
  void synchronise() {
    ++epoch_;
    sites_.clear();
  }

  __attribute__((noinline)) void access(Address address, size_t bytes, bool is_write, int thread,
                                        Locks locks) {
    if (!first_race.empty()) return;
    const size_t new_site = sites_.size();
    for (Address at = address; at < address + bytes; ++at) {
      History& history = history_of(at);
      if (conflicts(history.write, thread, locks)) {
        return report(at, is_write, thread, history.write, true);
      }
      if (is_write && conflicts(history.read, thread, locks)) {
        return report(at, is_write, thread, history.read, false);
      }
      Use& use = is_write ? history.write : history.read;
      if (use.epoch != epoch_) {
        if (sites_.size() == new_site) sites_.push_back(call_stack());
        use = {epoch_, uint32_t(new_site), locks, uint8_t(thread), false};
      }
      use.locks &= locks;
      use.several_threads |= use.thread != thread;
    }
  }

  // Freed memory may go to another thread without that being a race.
  void forget(Address address, size_t bytes) {
    for (Address at = address; at < address + bytes; ++at) history_of(at) = {};
  }

 private:
  static constexpr size_t kPageBytes = 1024;

  // The first access of this epoch, and the locks that all of its kind have held since.
  struct Use {
    uint32_t epoch, site;
    Locks locks;
    uint8_t thread;
    bool several_threads;
  };
  struct History {
    Use read, write;
  };

  bool conflicts(const Use& use, int thread, Locks locks) const {
    return use.epoch == epoch_ && (use.thread != thread || use.several_threads) &&
           !(use.locks & locks);
  }

  History& history_of(Address address) {
    if (address / kPageBytes != last_page_) {
      last_page_ = address / kPageBytes;
      auto& page = pages_[last_page_];
      if (!page) page = std::make_unique<History[]>(kPageBytes);
      last_histories_ = page.get();
    }
    return last_histories_[address % kPageBytes];
  }

  void report(Address address, bool is_write, int thread, const Use& other, bool other_wrote) {
    first_race = finding("race")
                     .add("address", address)
                     .add("write", is_write)
                     .add("thread", thread)
                     .stack("other_frames", sites_[other.site])
                     .add("other_write", other_wrote)
                     .add("other_thread", other.thread)
                     .stack("allocation_frames", heap.allocation_of(address))
                     .str();
  }

  uint32_t epoch_ = 1;
  std::vector<Stack> sites_;
  std::unordered_map<Address, std::unique_ptr<History[]>> pages_;
  Address last_page_ = 0;
  History* last_histories_ = nullptr;
};

}  // namespace tracer
