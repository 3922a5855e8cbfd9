// One warp fetches tiles and another adds them up, through each kind of split barrier.
#include <cooperative_groups.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "check.cuh"

namespace cg = cooperative_groups;

constexpr int kTile = 32, kTiles = 7;

__device__ void add_to(int* total, int x) {
  cuda::atomic_ref<int, cuda::thread_scope_device>(*total).fetch_add(x, cuda::memory_order_relaxed);
}

__global__ void by_named_barriers(const int* from, int* total) {
  __shared__ int tile[kTile];
  const int lane = threadIdx.x % 32;
  if (threadIdx.x >= 64) return;
  for (int n = 0; n < kTiles; ++n) {
    if (threadIdx.x < 32) {
      tile[lane] = from[n * kTile + lane];
      asm volatile("bar.arrive 1, 64;");  // filled
      asm volatile("bar.sync 2, 64;");
    } else {
      asm volatile("bar.sync 1, 64;");
      add_to(total, tile[31 - lane]);
      asm volatile("bar.arrive 2, 64;");  // emptied
    }
  }
}

__global__ void by_barrier_objects(const int* from, int* total) {
  __shared__ int tiles[2][kTile];
  __shared__ cuda::barrier<cuda::thread_scope_block> emptied[2], filled[2];
  const auto block = cg::this_thread_block();
  if (threadIdx.x < 2) init(emptied + threadIdx.x, 64), init(filled + threadIdx.x, 64);
  block.sync();
  const auto warp = cg::tiled_partition<32>(block);
  if (threadIdx.x >= 32) (void)emptied[0].arrive(), (void)emptied[1].arrive();
  for (int n = 0; n < kTiles; ++n) {
    if (threadIdx.x < 32) {
      emptied[n % 2].arrive_and_wait();
      cuda::memcpy_async(warp, tiles[n % 2], from + n * kTile, sizeof tiles[0], filled[n % 2]);
      (void)filled[n % 2].arrive();
    } else {
      filled[n % 2].arrive_and_wait();  // has arrived
      add_to(total, tiles[n % 2][63 - threadIdx.x]);
      (void)emptied[n % 2].arrive();
    }
  }
}

__global__ void by_block_pipeline(const int* from, int* total) {
  __shared__ int tiles[3][kTile];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 3> state;
  const bool produces = threadIdx.x < 32;
  const auto role = produces ? cuda::pipeline_role::producer : cuda::pipeline_role::consumer;
  auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state, role);
  for (int n = 0; n < kTiles; ++n) {
    if (produces) {
      pipeline.producer_acquire();
      cuda::memcpy_async(&tiles[n % 3][threadIdx.x], from + n * kTile + threadIdx.x, 4, pipeline);
      pipeline.producer_commit();
    } else {
      pipeline.consumer_wait();
      add_to(total, tiles[n % 3][63 - threadIdx.x]);
      pipeline.consumer_release();
    }
  }
}

__global__ void by_own_pipeline(const int* from, int* total) {
  __shared__ int tiles[2][kTile];
  auto pipeline = cuda::make_pipeline();
  for (int n = -1; n < kTiles; ++n) {
    pipeline.producer_acquire();
    if (n + 1 < kTiles) {
      const int* source = from + (n + 1) * kTile + threadIdx.x;
      cuda::memcpy_async(&tiles[(n + 1) % 2][threadIdx.x], source, cuda::aligned_size_t<4>(4),
                         pipeline);
    }
    pipeline.producer_commit();
    if (n < 0) continue;
    pipeline.consumer_wait();
    add_to(total, tiles[n % 2][threadIdx.x]);
    pipeline.consumer_release();
  }
}

__global__ void by_mbarrier(const int* from, int* total) {
  __shared__ int tiles[kTiles][kTile];
  __shared__ uint64_t filled[kTiles];
  const auto address = [](const void* p) { return uint32_t(__cvta_generic_to_shared(p)); };
  if (threadIdx.x < kTiles)
    asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(address(filled + threadIdx.x)));
  __syncthreads();
  for (int n = 0; n < kTiles; ++n) {
    if (threadIdx.x >= 32) {
      asm volatile(
          "cp.async.ca.shared.global [%0], [%1], 4;"
          "cp.async.mbarrier.arrive.noinc.shared.b64 [%2];" ::"r"(
              address(&tiles[n][threadIdx.x - 32])),
          "l"(from + n * kTile + threadIdx.x - 32), "r"(address(filled + n))
          : "memory");
    } else {
      asm volatile(
          "{ .reg .pred done;\n"
          "AGAIN: mbarrier.test_wait.parity.shared.b64 done, [%0], 0;\n"
          "@!done bra AGAIN; }" ::"r"(address(filled + n))
          : "memory");
      add_to(total, tiles[n][31 - threadIdx.x]);
    }
  }
}

int main() {
  int host[kTiles * kTile], sum = 0, totals[5], wrong = 0;
  for (int i = 0; i < kTiles * kTile; ++i) sum += host[i] = 1000 * noise(i);
  Buffer<int> from(host, kTiles * kTile), total(5);
  total.zero();
  by_named_barriers<<<2, 96>>>(from, total + 0);
  by_barrier_objects<<<2, 64>>>(from, total + 1);
  by_block_pipeline<<<2, 64>>>(from, total + 2);
  by_own_pipeline<<<2, 32>>>(from, total + 3);
  by_mbarrier<<<2, 64>>>(from, total + 4);
  total.read(totals);
  for (int each : totals) wrong += each != 2 * sum;
  return verdict(wrong);
}
