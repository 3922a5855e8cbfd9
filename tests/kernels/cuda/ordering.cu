// What orders two accesses, and what does not. Each argument picks one case of test_ordering.py.
#include <cooperative_groups.h>

#include <algorithm>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>
#include <string>

namespace cg = cooperative_groups;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

constexpr int kLimit = 5;

__global__ void store(int* p) { *p = 1; }
__global__ void copy(int* to, const int* from) { *to = *from; }
__global__ void clamp_by_value(int* p) { *p = std::min(*p, +kLimit); }
__global__ void clamp_by_reference(int* p) { *p = std::min(*p, kLimit); }
__global__ void increment(int& n) { ++n; }

__global__ void leave_early(int* p, int slots) {
  __shared__ int s[64];
  if (threadIdx.x >= 32) return;
  s[threadIdx.x] = 1;
  __syncthreads();
  p[threadIdx.x] = s[slots - 1 - threadIdx.x];
}

__global__ void go_round(int* p) {
  if (threadIdx.x < 16) __syncthreads();
  p[threadIdx.x] = 1;
}

__global__ void leave_a_loop(int* p) {
  for (int n = 0; n <= threadIdx.x; ++n) p[threadIdx.x] = n, __syncthreads(), p[threadIdx.x] += 1;
}

__device__ int take(int* counter) { return atomicAdd(counter, 1); }

__global__ void read_the_count(int* p) {
  take(p);
  if (threadIdx.x == 63) p[1] = *p;
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);

__global__ void in_turn(int* p) { turn.acquire(), ++*p, turn.release(); }

__global__ void use_the_heap(int* p, int index, int frees) {
  int* own = new int[2]();
  *p = own[index];
  while (frees--) delete[] own;
}

__global__ void take_ticket(int* p, bool is_last_by_index) {
  if (is_last_by_index) {
    if (blockIdx.x < 4) atomicAdd(p, 1);
    if (blockIdx.x == 3) *p = 0;
  } else if (atomicAdd(p, 1) == 3) {
    *p = 0;
  }
}

__global__ void store_together(int step) {
  __shared__ int s;
  s = step * threadIdx.x;
}

// The first lanes of a warp store over the rows that an ldmatrix reads.
__global__ void round_ldmatrix(bool stores_first, int storing_warp) {
  __shared__ int4 rows[8];
  const int lane = threadIdx.x % 32;
  if (threadIdx.x < 8) rows[lane] = {};
  __syncthreads();
  const bool stores = threadIdx.x / 32 == storing_warp && lane < 8;
  if (stores && stores_first) rows[7 - lane] = {};
  unsigned got;
  if (threadIdx.x < 32) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(got)
                 : "l"(__cvta_generic_to_shared(rows + lane % 8)));
  }
  if (stores && !stores_first) rows[7 - lane] = {};
}

// Warp 0 writes. Warps 0 and 1 meet at one barrier, and then warps 1 and 2 at another.
__global__ void hand_on(int* p, int reader, int count, bool writes_late) {
  __shared__ int s;
  const int warp = threadIdx.x / 32;
  if (threadIdx.x == 0 && !writes_late) s = 1;
  if (warp == 0) asm volatile("bar.arrive 1, %0;" ::"r"(count));
  if (threadIdx.x == 0 && writes_late) s = 1;
  if (warp == 1) asm volatile("bar.sync 1, %0;" ::"r"(count));
  if (warp == 1 || warp == 2) asm volatile("bar.sync 2, 64;");
  if (threadIdx.x == 32 * reader) *p = s;
}

__global__ void fetch(int* p, bool waits, bool initialises) {
  __shared__ Barrier filled;
  __shared__ int s[32];
  if (threadIdx.x == 0 && initialises) init(&filled, 32);
  __syncthreads();
  cuda::memcpy_async(s + threadIdx.x, p + threadIdx.x, 4, filled);
  auto token = filled.arrive();
  if (waits) filled.wait(std::move(token));
  p[32 + threadIdx.x] = s[threadIdx.x];
}

__global__ void publish(int* p, cuda::memory_order order) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(p[0]);
  if (blockIdx.x == 0) p[1] = 1, flag.store(1, order);
  if (blockIdx.x == 1 && flag.load(cuda::memory_order_acquire)) p[2] = p[1];
}

__global__ void across_grid(int* p, int waiting) {
  if (blockIdx.x < waiting) cg::this_grid().sync();
}

__global__ void across_tiles(int* p, int distance) {
  __shared__ int s[128];
  s[threadIdx.x] = 1;
  cg::tiled_partition<64>(cg::this_thread_block()).sync();
  if (threadIdx.x == 127) *p = s[127 - distance];
}

__global__ void print_in_lock(int* lock) {
  while (atomicCAS(lock, 0, 1)) continue;
  printf("%d", threadIdx.x);
  atomicExch(lock, 0);
}

__global__ void print_twice() { printf("a"), printf("b"); }

int main(int, char** argv) {
  const auto is = [name = std::string(argv[1])](const char* other) { return name == other; };
  int *p, *managed, *pinned, on_stack = 0, one = 1, many = 4000;
  cudaMalloc(&p, 256), cudaMemset(p, 0, 256);
  cudaMallocManaged(&managed, 8), cudaMallocHost(&pinned, 16);
  cudaStream_t first, second, apart;
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
  cudaEvent_t event;
  cudaEventCreate(&event);
  void *one_waits[] = {&p, &one}, *all_wait[] = {&p, &many};

  if (is("idle warps return")) leave_early<<<1, 64>>>(p, 32);
  if (is("needed warps return")) leave_early<<<1, 64>>>(p, 64);
  if (is("threads go round it")) go_round<<<1, 32>>>(p);
  if (is("threads end after a loop")) leave_a_loop<<<1, 4>>>(p);
  if (is("the last thread reads")) read_the_count<<<1, 64>>>(p);
  if (is("a semaphore")) in_turn<<<2, 3>>>(p);
  if (is("beyond a kernel's allocation")) use_the_heap<<<1, 1>>>(p, 2, 1);
  if (is("a kernel frees twice")) use_the_heap<<<1, 1>>>(p, 1, 2);
  if (is("a kernel never frees")) use_the_heap<<<1, 1>>>(p, 1, 0);
  if (is("the last ticket resets")) take_ticket<<<4, 1>>>(p, false);
  if (is("the last block resets")) take_ticket<<<4, 1>>>(p, true);
  if (is("lanes store one value")) store_together<<<1, 32>>>(0);
  if (is("lanes store their own")) store_together<<<1, 2>>>(1);
  if (is("warps store one value")) store_together<<<1, 64>>>(0);
  if (is("a store after ldmatrix")) round_ldmatrix<<<1, 64>>>(false, 0);
  if (is("a store before ldmatrix")) round_ldmatrix<<<1, 64>>>(true, 0);
  if (is("another warp's store")) round_ldmatrix<<<1, 64>>>(false, 1);
  if (is("through two barriers")) hand_on<<<1, 128>>>(p, 2, 64, false);
  if (is("a reader at no barrier")) hand_on<<<1, 128>>>(p, 3, 64, false);
  if (is("a write after arriving")) hand_on<<<1, 128>>>(p, 1, 64, true);
  if (is("too few arrive")) hand_on<<<1, 128>>>(p, 1, 96, false);
  if (is("an odd count")) hand_on<<<1, 128>>>(p, 1, 50, false);
  if (is("a copy waited for")) fetch<<<1, 32>>>(p, true, true);
  if (is("a copy not waited for")) fetch<<<1, 32>>>(p, false, true);
  if (is("a barrier not initialised")) fetch<<<1, 32>>>(p, true, false);
  if (is("a released flag")) publish<<<2, 1>>>(p, cuda::memory_order_release);
  if (is("a relaxed flag")) publish<<<2, 1>>>(p, cuda::memory_order_relaxed);
  if (is("within a tile")) across_tiles<<<1, 128>>>(p, 63);
  if (is("beyond a tile")) across_tiles<<<1, 128>>>(p, 64);
  if (is("a plain launch")) across_grid<<<2, 1>>>(p, 2);
  if (is("one block waits")) cudaLaunchCooperativeKernel(across_grid, 2, 1, one_waits);
  if (is("too many blocks")) cudaLaunchCooperativeKernel(across_grid, many, 1, all_wait);
  if (is("a constant's value")) clamp_by_value<<<1, 1>>>(p);
  if (is("a constant's address")) clamp_by_reference<<<1, 1>>>(p);
  if (is("a reference to managed memory")) increment<<<1, 1>>>(*managed);
  if (is("a reference to the host")) increment<<<1, 1>>>(on_stack);
  if (is("printing")) print_twice<<<1, 2>>>(), print_in_lock<<<1, 2>>>(p);

  const auto then_read = [&](cudaError_t) { on_stack = *managed; };
  const auto on = [&](cudaStream_t stream) { store<<<1, 1, 0, stream>>>(managed); };
  if (is("its own stream")) on(first), then_read(cudaStreamSynchronize(first));
  if (is("another stream")) on(first), then_read(cudaStreamSynchronize(second));
  if (is("the default stream")) on(first), then_read(cudaStreamSynchronize(0));
  if (is("a non-blocking stream")) on(apart), then_read(cudaStreamSynchronize(0));
  if (is("a later event")) on(0), cudaEventRecord(event), then_read(cudaEventSynchronize(event));
  if (is("an older event")) cudaEventRecord(event), on(0), then_read(cudaEventSynchronize(event));
  if (is("through an event")) {
    on(apart), cudaEventRecord(event, apart), cudaStreamWaitEvent(second, event);
    then_read(cudaStreamSynchronize(second));
  }
  if (is("a copy to the host")) on(0), then_read(cudaMemcpy(&one, p, 4, cudaMemcpyDeviceToHost));
  if (is("a copy within the device")) on(0), then_read(cudaMemcpy(p, p + 1, 4, cudaMemcpyDefault));
  if (is("another element")) on(0), managed[1] = 1;
  if (is("both only read")) copy<<<1, 1>>>(p, managed), then_read(cudaSuccess);
  if (is("a source reused")) cudaMemcpyAsync(p, pinned, 4, cudaMemcpyDefault, first), *pinned = 1;
  if (is("the next chunk")) cudaMemcpyAsync(pinned, p, 4, cudaMemcpyDefault, first), pinned[1] = 1;
  if (is("between the rows"))
    cudaMemcpy2DAsync(pinned, 8, p, 4, 4, 2, cudaMemcpyDefault), pinned[1] = 1;
  if (is("the second row"))
    cudaMemcpy2DAsync(pinned, 8, p, 4, 4, 2, cudaMemcpyDefault), pinned[2] = 1;
  if (is("within the host")) cudaMemcpyAsync(pinned, pinned + 1, 4, cudaMemcpyDefault), *pinned = 1;
  cudaFree(p), cudaFree(managed), cudaFreeHost(pinned);
}
