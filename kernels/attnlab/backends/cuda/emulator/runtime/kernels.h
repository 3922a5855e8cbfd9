// What is known of each kernel before it runs.
#pragma once

#include "device.h"

namespace emulator {

struct Kernel {
  const char* symbol;
  const attnlab_cuda::KernelFacts* facts;
  std::vector<Address> shared_variables;  // all that its code names, whether or not it gets there
  int raised_limit = -1, carveout = -1;   // by cudaFuncSetAttribute
  unsigned suggested_block_size = 0;      // by the occupancy calculator

  size_t static_shared_bytes() const {
    size_t bytes = 0;
    for (Address variable : shared_variables) bytes += memory.at(variable)->data.size;
    return bytes;
  }

  size_t dynamic_shared_limit() const {
    if (raised_limit >= 0) return raised_limit;
    return kCard.sharedMemPerBlock - std::min(static_shared_bytes(), kCard.sharedMemPerBlock);
  }

  // Registers are not known here, so they never limit it.
  int blocks_per_sm(int block_size, size_t dynamic_bytes) const {
    constexpr size_t kSharedUnit = 128;
    if (block_size > int(facts->max_threads) || dynamic_bytes > dynamic_shared_limit()) return 0;
    const size_t shared = static_shared_bytes() + dynamic_bytes + kCard.reservedSharedMemPerBlock;
    const int by_shared =
        kCard.sharedMemPerMultiprocessor / kSharedUnit / ((shared - 1) / kSharedUnit + 1);
    const int by_warps = kCard.maxThreadsPerMultiProcessor / kWarp / ((block_size - 1) / kWarp + 1);
    return std::min({by_shared, by_warps, kCard.maxBlocksPerMultiProcessor});
  }
};

inline std::map<const void*, Kernel> kernels;

inline Kernel* find_kernel(const void* address) {
  const auto found = kernels.find(address);
  return found == kernels.end() ? nullptr : &found->second;
}

}  // namespace emulator
