// A simulated cache of 64-byte lines that evicts the least recently used line of a set.
#pragma once

#include <vector>

#include "report.h"

namespace tracer {

constexpr int kLineShift = 6;

class Cache {
 public:
  Cache() = default;

  // `ways` divides `lines`; as many ways as lines make the cache fully associative.
  Cache(uint32_t lines, uint32_t ways) : sets_(lines / ways), first_head_(lines) {
    slots_.resize(lines + sets_);
    size_t bucket_count = 64;
    while (bucket_count < 8 * size_t{lines}) bucket_count *= 2;
    buckets_.assign(bucket_count, kNone);
    bucket_shift_ = 64 - __builtin_ctzll(bucket_count);
    for (uint32_t set = 0; set < sets_; ++set) {
      const uint32_t head = first_head_ + set;
      slots_[head].newer = slots_[head].older = head;
      for (uint32_t way = 0; way < ways; ++way) link_after(head, set * ways + way);
    }
  }

  // Returns whether the line had to be fetched.
  __attribute__((always_inline)) bool touch(Address line) {
    if (line == last_line_) return false;
    last_line_ = line;
    const uint32_t head = first_head_ + (sets_ == 1 ? 0 : line % sets_);
    uint32_t slot = bucket(line);
    while (slot != kNone && slots_[slot].line != line) slot = slots_[slot].next_in_bucket;
    const bool missed = slot == kNone;
    if (missed) slot = replace(slots_[head].newer, line);
    slots_[slots_[slot].newer].older = slots_[slot].older;
    slots_[slots_[slot].older].newer = slots_[slot].newer;
    link_after(head, slot);
    return missed;
  }

  int64_t misses = 0;

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  // Each set is a ring through a head slot: head.older is the newest line, head.newer the oldest.
  struct Slot {
    Address line = 0;
    uint32_t newer = 0, older = 0, next_in_bucket = kNone;
  };

  uint32_t& bucket(Address line) { return buckets_[line * 0x9E3779B97F4A7C15u >> bucket_shift_]; }

  void link_after(uint32_t head, uint32_t slot) {
    const uint32_t newest = slots_[head].older;
    slots_[slot].newer = head;
    slots_[slot].older = newest;
    slots_[newest].newer = slot;
    slots_[head].older = slot;
  }

  __attribute__((noinline)) uint32_t replace(uint32_t slot, Address line) {
    ++misses;
    if (slots_[slot].line != 0) {
      uint32_t* link = &bucket(slots_[slot].line);
      while (*link != slot) link = &slots_[*link].next_in_bucket;
      *link = slots_[slot].next_in_bucket;
    }
    slots_[slot].line = line;
    slots_[slot].next_in_bucket = bucket(line);
    return bucket(line) = slot;
  }

  uint32_t sets_ = 1, first_head_ = 0;
  int bucket_shift_ = 0;
  Address last_line_ = 0;
  std::vector<Slot> slots_;
  std::vector<uint32_t> buckets_;
};

}  // namespace tracer
