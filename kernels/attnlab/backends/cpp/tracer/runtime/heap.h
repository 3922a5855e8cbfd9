// The kernel's heap: counted, poisoned, with a gap round every block so that overruns show.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "report.h"

namespace tracer {

class Heap {
 public:
  static constexpr size_t kLimitBytes = size_t{1} << 30;

  const Range arena = reserve(3 * kLimitBytes);
  size_t live_bytes = 0, peak_bytes = 0;

  void* allocate(size_t bytes, size_t alignment) {
    if (bytes > kLimitBytes - live_bytes) refuse(bytes);
    const size_t capacity = round_up(std::max<size_t>(bytes, 1), kGranule);
    std::vector<Address>& reusable = freed_[capacity];
    Address begin;
    if (!reusable.empty() && reusable.back() % alignment == 0) {
      begin = reusable.back();
      reusable.pop_back();
    } else {
      const size_t gap = std::clamp<size_t>(capacity, 256, 1 << 16);
      begin = round_up(top_ + gap, std::max(alignment, kGranule));
      top_ = begin + capacity + gap;
      if (top_ > arena.end()) refuse(bytes);
    }
    blocks_[begin] = {bytes, true, call_stack()};
    for (size_t at = 0; at < bytes; at += kGranule) {
      usable(begin + at) = std::min(kGranule, bytes - at);
    }
    poison({begin, capacity});
    live_bytes += bytes;
    peak_bytes = std::max(peak_bytes, live_bytes);
    return reinterpret_cast<void*>(begin);
  }

  size_t size_of(Address begin) const {
    const auto block = blocks_.find(begin);
    if (block == blocks_.end() || !block->second.live) stop(finding("bad-free"));
    return block->second.bytes;
  }

  void release(Address begin) {
    const size_t bytes = size_of(begin);
    blocks_[begin].live = false;
    for (size_t at = 0; at < bytes; at += kGranule) usable(begin + at) = 0;
    live_bytes -= bytes;
    freed_[round_up(std::max<size_t>(bytes, 1), kGranule)].push_back(begin);
  }

  // Empty unless the address lies in a block.
  Stack allocation_of(Address address) const {
    const auto after = blocks_.upper_bound(address);
    if (!arena.holds(address) || after == blocks_.begin()) return {};
    return std::prev(after)->second.allocated_at;
  }

  void check(Address address, size_t bytes, bool is_write) {
    const Address last = address + bytes - 1;
    if (address % kGranule >= usable(address) || last % kGranule >= usable(last)) {
      report_overrun(address, is_write);
    }
  }

 private:
  static constexpr size_t kGranule = 64;

  struct Block {
    size_t bytes;
    bool live;
    Stack allocated_at;
  };

  static size_t round_up(size_t n, size_t step) { return (n + step - 1) / step * step; }

  // How many of a granule's bytes belong to a live block.
  uint8_t& usable(Address address) {
    return reinterpret_cast<uint8_t*>(usable_.begin)[(address - arena.begin) / kGranule];
  }

  [[noreturn]] void refuse(size_t bytes) {
    stop(finding("heap-limit")
             .add("bytes", bytes)
             .add("live", live_bytes)
             .add("limit", kLimitBytes));
  }

  [[noreturn]] __attribute__((noinline)) void report_overrun(Address address, bool is_write) {
    auto nearest = blocks_.upper_bound(address);
    if (nearest != blocks_.begin()) {
      const auto before = std::prev(nearest);
      const int64_t past_end = address - before->first - before->second.bytes;
      if (nearest == blocks_.end() || past_end < int64_t(nearest->first - address))
        nearest = before;
    }
    if (nearest == blocks_.end()) stop(finding("wild").add("write", is_write));
    stop(finding("heap")
             .add("write", is_write)
             .add("offset", address - nearest->first)
             .add("bytes", nearest->second.bytes)
             .add("live", nearest->second.live)
             .stack("allocation_frames", nearest->second.allocated_at));
  }

  const Range usable_ = reserve(arena.size / kGranule + 4096);
  Address top_ = arena.begin + (1 << 20);
  std::map<Address, Block> blocks_;
  std::map<size_t, std::vector<Address>> freed_;
};

// Static initialisers allocate before any call, so the heap outlives a trace.
inline Heap heap;

}  // namespace tracer
