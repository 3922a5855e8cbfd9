// The kernel's arguments: which addresses are elements, and which of those were read or written.
#pragma once

#include <vector>

#include "page_guard.h"

namespace tracer {

// As running/shared_memory.py describes each tensor.
struct TensorLayout {
  int64_t zone_begin, zone_size;  // its memory and the guards on both sides
  int64_t data, element_bytes, writable;
  int64_t shape[4], stride[4];  // padded with axes of size 1
};

class Tensor {
 public:
  explicit Tensor(const TensorLayout& layout)
      : zone{Address(layout.zone_begin), Address(layout.zone_size)},
        data(layout.data),
        writable(layout.writable),
        shift_(__builtin_ctzll(layout.element_bytes)),
        states_(reserve((zone.size >> shift_) + 4096)) {
    const int64_t *n = layout.shape, *step = layout.stride;
    for (int axis = 0; axis < 4; ++axis) span += (n[axis] - 1) * step[axis] << shift_;
    span += layout.element_bytes;
    for (int64_t a = 0; a < n[0]; ++a)
      for (int64_t b = 0; b < n[1]; ++b)
        for (int64_t c = 0; c < n[2]; ++c)
          for (int64_t d = 0; d < n[3]; ++d) {
            const int64_t offset = a * step[0] + b * step[1] + c * step[2] + d * step[3];
            *state(data + offset * layout.element_bytes) = kElement;
          }
  }

  void discard() {
    for (Range own : {states_, readers_}) munmap(reinterpret_cast<void*>(own.begin), own.size);
  }

  // `thread` is -1 outside a parallel region.
  void note_reader(Address address, size_t bytes, int thread) {
    if (thread < 0) {
      serial_reads += bytes >> shift_;
      return;
    }
    if (!readers_.size) readers_ = reserve(8 * states_.size);
    for (Address at = address; at < address + bytes; at += Address{1} << shift_) {
      uint64_t& readers = reinterpret_cast<uint64_t*>(readers_.begin)[(at - zone.begin) >> shift_];
      read_by_thread[thread] += !(readers >> thread & 1);
      readers |= uint64_t{1} << thread;
    }
  }

  bool has_element(Address address) const { return *state(address) != 0; }
  int64_t offset_of(Address address) const { return int64_t(address - data) >> shift_; }

  // Most accesses repeat an earlier one, which has been checked and counted already.
  bool is_repeat(Address address, size_t bytes, bool is_write) const {
    return bytes == size_t{1} << shift_ && *state(address) & (is_write ? kWritten : kRead);
  }

  // Notes an access, and returns the first address in it that is not an element, or 0.
  Address note(Address address, size_t bytes, bool is_write) {
    const uint8_t seen = is_write ? kWritten : kRead;
    for (Address at = address; at < address + bytes; at += Address{1} << shift_) {
      uint8_t& element = *state(at);
      if (element & seen) continue;
      if (!element) return at;
      element |= seen;
      ++(is_write ? elements_written : elements_read);
    }
    return 0;
  }

  Range zone;
  Address data;
  bool writable;
  int64_t elements_read = 0, elements_written = 0, misses = 0;
  int64_t serial_reads = 0, read_by_thread[64] = {};
  int64_t span = 0;  // in bytes, from its first element to the end of its last
  PageGuard guard;

 private:
  enum : uint8_t { kElement = 1, kRead = 2, kWritten = 4 };

  uint8_t* state(Address address) const {
    return reinterpret_cast<uint8_t*>(states_.begin) + ((address - zone.begin) >> shift_);
  }

  int shift_;
  Range states_, readers_;
};

}  // namespace tracer
