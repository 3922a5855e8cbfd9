// The kinds of cooperative group, and the ways to get one.
#pragma once

#include "../cuda_runtime.h"

namespace cooperative_groups {

// Some lanes of a warp, a tile of several warps, a block or the grid.
class thread_group {
 public:
  EMULATED thread_group(unsigned size, unsigned rank, unsigned mask)
      : size_(size), rank_(rank), mask_(mask) {}

  EMULATED unsigned size() const { return size_; }
  EMULATED unsigned num_threads() const { return size_; }
  EMULATED unsigned thread_rank() const { return rank_; }

  EMULATED void sync() const {
    if (mask_) return __syncwarp(mask_);
    if (size_ == blockDim.x * blockDim.y * blockDim.z) return __barrier_sync(0);
    if (size_ > blockDim.x * blockDim.y * blockDim.z) return attnlab_cuda_grid_barrier();
    attnlab_cuda_tile_barrier(size_, nullptr, 0);
  }

  EMULATED unsigned __mask() const { return mask_; }

 protected:
  unsigned size_, rank_, mask_;  // the mask is 0 unless it lies within a warp
};

class thread_block : public thread_group {
 public:
  EMULATED thread_block() : thread_group(size(), thread_rank(), 0) {}

  static EMULATED unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static EMULATED unsigned num_threads() { return size(); }
  static EMULATED unsigned thread_rank() { return attnlab_cuda::thread_id(); }
  static EMULATED dim3 group_index() { return blockIdx; }
  static EMULATED dim3 thread_index() { return threadIdx; }
  static EMULATED dim3 group_dim() { return blockDim; }
  static EMULATED dim3 dim_threads() { return blockDim; }
  static EMULATED void sync() { __barrier_sync(0); }

  // As on an A100, all the waiting is done on arrival.
  struct arrival_token {};
  static EMULATED arrival_token barrier_arrive() { return sync(), arrival_token(); }
  static EMULATED void barrier_wait(arrival_token&& = {}) {}

  static EMULATED unsigned __count(bool vote) {
    return attnlab_cuda_named_barrier(0, 0, true, vote);
  }
};

class grid_group {
 public:
  using Count = unsigned long long;

  EMULATED operator thread_group() const { return thread_group(size(), thread_rank(), 0); }

  static EMULATED bool is_valid() { return attnlab_cuda_is_cooperative(); }
  static EMULATED void sync() { attnlab_cuda_grid_barrier(); }
  static EMULATED Count num_blocks() { return Count{gridDim.x} * gridDim.y * gridDim.z; }
  static EMULATED Count block_rank() {
    return (Count{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static EMULATED Count size() { return num_blocks() * thread_block::size(); }
  static EMULATED Count num_threads() { return size(); }
  static EMULATED Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static EMULATED dim3 block_index() { return blockIdx; }
  static EMULATED dim3 dim_blocks() { return gridDim; }
  static EMULATED dim3 group_dim() { return gridDim; }
  static EMULATED dim3 dim_threads() {
    return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
  }
  static EMULATED dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
            blockIdx.z * blockDim.z + threadIdx.z};
  }
};

// A part of a larger group, whose threads can exchange values. Each is named by its rank in it.
class __partition : public thread_group {
 public:
  EMULATED __partition(thread_group group, unsigned meta_rank, unsigned meta_size)
      : thread_group(group), meta_rank_(meta_rank), meta_size_(meta_size) {}

  EMULATED unsigned meta_group_rank() const { return meta_rank_; }
  EMULATED unsigned meta_group_size() const { return meta_size_; }

  template <class T>
  EMULATED T shfl(T value, unsigned rank) const {
    static_assert(sizeof value <= 8 * attnlab_cuda::kTileWords, "a shuffle takes 32 bytes at most");
    rank %= size_;
    if (!mask_) {
      const void* posted = attnlab_cuda_tile_barrier(size_, &value, sizeof value);
      return attnlab_cuda_tile_read(posted, rank, &value, sizeof value), value;
    }
    unsigned from_source = mask_;
    if (is_contiguous()) from_source &= ~0u << (__builtin_ctz(mask_) + rank), rank = 0;
    for (; rank; --rank) from_source &= from_source - 1;
    uint64_t words[(sizeof value + 7) / 8] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (uint64_t& word : words)
      word = EMULATED_WARP(shuffle, mask_, word, __builtin_ctz(from_source));
    __builtin_memcpy((void*)&value, words, sizeof value);
    return value;
  }

  template <class T>
  EMULATED T shfl_up(T value, unsigned delta) const {
    return shfl(value, delta <= rank_ ? rank_ - delta : rank_);
  }
  template <class T>
  EMULATED T shfl_down(T value, unsigned delta) const {
    return shfl(value, delta < size_ - rank_ ? rank_ + delta : rank_);
  }
  template <class T>
  EMULATED T shfl_xor(T value, unsigned bits) const {
    return shfl(value, (rank_ ^ bits) < size_ ? rank_ ^ bits : rank_);
  }

  EMULATED unsigned ballot(int vote) const { return by_rank(__ballot_sync(mask_, vote)); }
  EMULATED int any(int vote) const { return __count(vote) != 0; }
  EMULATED int all(int vote) const { return __count(!vote) == 0; }

  template <class T>
  EMULATED unsigned match_any(T value) const {
    return by_rank(__match_any_sync(mask_, value));
  }
  template <class T>
  EMULATED unsigned match_all(T value, int& same) const {
    return by_rank(__match_all_sync(mask_, value, &same));
  }

  EMULATED unsigned __count(bool vote) const {
    if (mask_) return __popc(__ballot_sync(mask_, vote));
    const void* posted = attnlab_cuda_tile_barrier(size_, &vote, 1);
    unsigned count = 0;
    for (unsigned rank = 0; rank < size_; ++rank)
      attnlab_cuda_tile_read(posted, rank, &vote, 1), count += vote;
    return count;
  }

 private:
  EMULATED bool is_contiguous() const { return !((mask_ + (mask_ & -mask_)) & mask_); }

  EMULATED unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0, bit = 1;
    for (unsigned rest = mask_; rest; rest &= rest - 1, bit <<= 1)
      ranks |= lanes & rest & -rest ? bit : 0;
    return ranks;
  }

  unsigned meta_rank_, meta_size_;
};

class coalesced_group : public __partition {
 public:
  EMULATED explicit coalesced_group(unsigned mask, unsigned meta_rank = 0, unsigned meta_size = 1)
      : __partition({unsigned(__popc(mask)),
                     unsigned(__popc(mask & ~(~0u << attnlab_cuda::lane_id()))), mask},
                    meta_rank, meta_size) {}
};

// The `size` neighbours round the running thread.
EMULATED __partition __tile(unsigned size, unsigned parent_rank, unsigned parent_size) {
  const unsigned id = attnlab_cuda::thread_id();
  const unsigned mask = size > 32 ? 0 : ~0u >> (32 - size) << id % 32 / size * size;
  return {{size, id % size, mask}, parent_rank / size, (parent_size + size - 1) / size};
}

template <unsigned Size, class Parent = void>
class thread_block_tile : public __partition {
  static_assert(Size && Size <= 1024 && !(Size & (Size - 1)), "a tile's size is a power of two");

 public:
  EMULATED explicit thread_block_tile(const thread_group& parent)
      : __partition(__tile(Size, parent.thread_rank(), parent.size())) {}
  template <class OtherParent>
  EMULATED thread_block_tile(const thread_block_tile<Size, OtherParent>& tile)
      : __partition(tile) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
};

template <unsigned MaxBlockSize = 1024, unsigned = 0>
struct block_tile_memory {};

EMULATED thread_block this_thread_block() { return {}; }
template <unsigned... Sizes>
EMULATED thread_block this_thread_block(block_tile_memory<Sizes...>&) {
  return {};
}
EMULATED grid_group this_grid() { return {}; }
EMULATED coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
EMULATED thread_block_tile<1> this_thread() { return thread_block_tile<1>(thread_group(1, 0, 0)); }

template <unsigned Size, class Parent>
EMULATED thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size, Parent>(parent);
}

EMULATED coalesced_group tiled_partition(const coalesced_group& parent, unsigned size) {
  unsigned mask = 0, rank = 0;
  for (unsigned rest = parent.__mask(); rest; rest &= rest - 1) {
    if (rank++ / size == parent.thread_rank() / size) mask |= rest & -rest;
  }
  return coalesced_group(mask, parent.thread_rank() / size, (parent.size() + size - 1) / size);
}

EMULATED thread_group tiled_partition(const thread_group& parent, unsigned size) {
  return __tile(size, parent.thread_rank(), parent.size());
}

template <class Label>
EMULATED coalesced_group labeled_partition(const __partition& parent, Label label) {
  const unsigned same =
      EMULATED_WARP(match, parent.__mask(), attnlab_cuda::bits_as<uint64_t>(label));
  const unsigned first = same & -same,
                 firsts = __ballot_sync(parent.__mask(), first >> attnlab_cuda::lane_id() & 1);
  return coalesced_group(same, __popc(firsts & (first - 1)), __popc(firsts));
}

EMULATED coalesced_group binary_partition(const __partition& parent, bool side) {
  const unsigned ayes = __ballot_sync(parent.__mask(), side), noes = parent.__mask() & ~ayes;
  return coalesced_group(side ? ayes : noes, side && noes, 1 + (ayes && noes));
}

}  // namespace cooperative_groups
