// The sizes of the host's heap blocks, so that a cudaMemcpy past the end of one is caught.
#pragma once

#include <map>

#include "report.h"

namespace emulator {

class HostHeap {
 public:
  // The C++ library frees some blocks unseen, so a new block evicts whatever it overlaps.
  void add(void* block, size_t bytes) {
    const Address begin = reinterpret_cast<Address>(block);
    if (const Range stale = around(begin); stale.size) sizes_.erase(stale.begin);
    sizes_.erase(sizes_.lower_bound(begin), sizes_.lower_bound(begin + bytes));
    sizes_[begin] = bytes;
  }

  void remove(void* block) { sizes_.erase(reinterpret_cast<Address>(block)); }

  // Empty if the address is in no known block.
  Range around(Address address) const {
    const auto next = sizes_.upper_bound(address);
    if (next == sizes_.begin()) return {};
    const Range block = {std::prev(next)->first, std::prev(next)->second};
    return block.holds(address) ? block : Range{};
  }

 private:
  std::map<Address, size_t> sizes_;
};

inline HostHeap host_heap;

}  // namespace emulator
