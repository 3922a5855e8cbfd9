// Cooperative groups: tiles, coalesced groups, reduce, scan, memcpy_async and the whole grid.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "check.cuh"

namespace cg = cooperative_groups;

constexpr int kThreads = 256, kBlocks = 3;
__device__ int wrong;
#define EXPECT(condition) \
  if (!(condition)) atomicAdd(&wrong, 1), printf("line %d\n", __LINE__)

__device__ int sum_to(int n) { return n * (n + 1) / 2; }

template <unsigned Size>
__device__ void try_tile(const cg::thread_block& block) {
  const auto tile = cg::tiled_partition<Size>(block);
  const int id = block.thread_rank(), rank = id % Size, first = id - rank;
  EXPECT(tile.thread_rank() == rank && tile.meta_group_rank() == id / Size);
  EXPECT(tile.meta_group_size() == kThreads / Size);
  EXPECT(cg::reduce(tile, id, cg::plus<int>()) == first * Size + sum_to(Size - 1));
  EXPECT(cg::reduce(tile, float(id), cg::greater<float>()) == first + Size - 1);
  EXPECT(cg::inclusive_scan(tile, rank) == sum_to(rank));
  EXPECT(cg::exclusive_scan(tile, 2) == 2 * rank);
  EXPECT(tile.shfl(id, 1) == first + 1);
  EXPECT(tile.any(rank == 1) && !tile.all(rank == 1));
  if constexpr (Size <= 32) {
    EXPECT(tile.shfl_down(id, 1) == id + (rank + 1 < Size));
    EXPECT(tile.shfl_xor(make_float4(0, 0, 0, id), 1).w == (id ^ 1));
    EXPECT(tile.ballot(rank < 2) == 3 && tile.match_any(rank / 2) == 3u << rank / 2 * 2);
  }
}

__device__ int sum_through_memory(cg::thread_group group, int* room, int x) {
  for (int half = group.size() / 2; half > 0; half /= 2) {
    room[group.thread_rank()] = x;
    group.sync();
    if (group.thread_rank() < half) x += room[group.thread_rank() + half];
    group.sync();
  }
  return x;
}

__global__ void within_a_block(const int* from) {
  __shared__ alignas(16) int room[kThreads];
  const cg::thread_block block = cg::this_thread_block();
  const int id = block.thread_rank();
  try_tile<4>(block), try_tile<32>(block), try_tile<128>(block);

  if (id % 3 == 0) {
    const cg::coalesced_group thirds = cg::coalesced_threads();
    const int rank = thirds.thread_rank();
    EXPECT(thirds.shfl(id, 0) == id - 3 * rank);
    EXPECT(cg::reduce(thirds, rank, cg::plus<int>()) == sum_to(thirds.size() - 1));
  }
  const auto warp = cg::tiled_partition<32>(block);
  const auto alike = cg::labeled_partition(warp, id % 4);
  EXPECT(alike.size() == 8 && alike.thread_rank() == id % 32 / 4);
  EXPECT(cg::binary_partition(warp, id % 32 < 5).size() == (id % 32 < 5 ? 5 : 27));

  const int of_sixteen = sum_through_memory(cg::tiled_partition(block, 16), room + id / 16 * 16, 1);
  EXPECT(id % 16 || of_sixteen == 16);
  block.sync();
  const int of_all = sum_through_memory(block, room, 1);
  EXPECT(id || of_all == kThreads);

  cg::memcpy_async(block, room, from, sizeof room);
  cg::wait(block);
  EXPECT(room[kThreads - 1 - id] == kThreads - 1 - id);
}

// Shared memory and local variables last across the grid's barrier.
__global__ void rotate(int* values, int rounds) {
  __shared__ int kept[kThreads];
  const cg::grid_group grid = cg::this_grid();
  const int id = grid.thread_rank();
  for (int round = 0; round < rounds; ++round) {
    kept[threadIdx.x] = values[(id + kThreads) % grid.size()];
    grid.sync();
    values[id] = kept[threadIdx.x];
    cg::thread_group(grid).sync();
  }
}

int main() {
  int host[kBlocks * kThreads], failures, rounds = 2;
  for (int i = 0; i < kBlocks * kThreads; ++i) host[i] = i;
  Buffer<int> values(host, kBlocks * kThreads);
  const cudaLaunchConfig_t one_block = {1, dim3(16, 16)};
  CHECK(cudaLaunchKernelEx(&one_block, within_a_block, values.get()));
  int* pointer = values;
  void* arguments[] = {&pointer, &rounds};
  CHECK(cudaLaunchCooperativeKernel((void*)rotate, kBlocks, kThreads, arguments));
  values.read(host);
  CHECK(cudaMemcpyFromSymbol(&failures, wrong, sizeof failures));
  for (int i = 0; i < kBlocks * kThreads; ++i)
    failures += host[i] != (i + rounds * kThreads) % (kBlocks * kThreads);
  return verdict(failures);
}
