// Finds accesses to the tensors that no hook announces, such as a library's or a struct passed by
// value. Their pages are closed every so often, and only a hook opens one, so any other access
// faults.
#pragma once

#include <algorithm>
#include <vector>

#include "report.h"

namespace tracer {

class PageGuard {
 public:
  PageGuard() = default;
  PageGuard(Range memory, bool writable)
      : shift_(__builtin_ctzll(sysconf(_SC_PAGESIZE))),
        first_(memory.begin >> shift_),
        protection_(PROT_READ | (writable ? PROT_WRITE : 0)),
        is_open_(((memory.end() - 1) >> shift_) - first_ + 1, true) {}

  void open(Address address, size_t bytes) {
    for (const Address at : {address, address + bytes - 1}) {
      const Address page = (at >> shift_) - first_;
      if (page >= is_open_.size() || is_open_[page]) continue;
      is_open_[page] = true;
      protect(page, 1, protection_);
    }
  }

  void set_all(bool open) {
    if (std::count(is_open_.begin(), is_open_.end(), !open) == 0) return;
    std::fill(is_open_.begin(), is_open_.end(), open);
    protect(0, is_open_.size(), open ? protection_ : PROT_NONE);
  }

 private:
  void protect(Address page, size_t pages, int protection) const {
    mprotect(reinterpret_cast<void*>((first_ + page) << shift_), pages << shift_, protection);
  }

  int shift_ = 0;
  Address first_ = 0;
  int protection_ = 0;
  std::vector<char> is_open_;
};

}  // namespace tracer
