// One fault for each argument. A comment in brackets marks each line that its report must name.
#include <cassert>
#include <cstdio>
#include <string>

__device__ int on_device;
__constant__ int table[4];
int on_host;

__global__ void nothing() {}
__global__ void __launch_bounds__(64) bounded() {}
__global__ void store(int* p, int i) { p[i] = 1; }  // [null freed host_global far constant]

__global__ void no_syncwarp(int* p) {
  __shared__ int s[32];
  s[threadIdx.x] = 1;                   // [no_syncwarp]
  __shfl_xor_sync(0xffffffff, 0, 1);    // a shuffle orders no memory
  p[threadIdx.x] = s[threadIdx.x ^ 1];  // [no_syncwarp]
}

__global__ void other_warp(int* p) {
  __shared__ int s[64];
  s[threadIdx.x] = 1;  // [other_warp]
  __syncwarp();
  p[threadIdx.x] = s[63 - threadIdx.x];  // [other_warp]
}

__global__ void last_reads_atomics(int* p) {
  atomicAdd(p, 1);                     // [last_reads_atomics]
  if (threadIdx.x == 63) p[1] = p[0];  // [last_reads_atomics]
}

__global__ void no_fence(int* p) {
  p[1 + blockIdx.x] = 1;                  // [no_fence]
  if (atomicAdd(p, 1) == 1) p[3] = p[1];  // [no_fence]
}

__global__ void flag_too_soon(int* p) {
  atomicAdd(p, 1);
  if (blockIdx.x == 0) p[1] = 1;     // [flag_too_soon]
  if (blockIdx.x == 1) p[2] = p[1];  // [flag_too_soon]
  __threadfence();
}

__global__ void block_fence(int* p) {
  p[1 + blockIdx.x] = 1;  // [block_fence]
  __threadfence_block();
  if (atomicAdd(p, 1) == 1) p[3] = p[1];  // [block_fence]
}

__global__ void half_a_vector(float* p) {
  __shared__ float2 pair;
  pair.x = 1;
  const float2 both = pair;
  *p = both.x + both.y;  // [half_a_vector]
}

__global__ void cleared_in_kernel(int* p) {
  if (blockIdx.x == 0) *p = 0;  // [cleared_in_kernel]
  __syncthreads();
  atomicAdd(p, 1);  // [cleared_in_kernel]
}

__global__ void read_then_atomic(int* p) {
  const int old = blockIdx.x == 0 ? *p : 1;  // [read_then_atomic]
  atomicAdd(p, old);                         // [read_then_atomic]
}

__global__ void atomic_then_read(int* p) {
  if (threadIdx.x == 0) atomicAdd(p, 1);  // [atomic_then_read]
  p[1 + threadIdx.x] = *p;                // [atomic_then_read]
}

__global__ void byte_in_word(int* p) {
  if (threadIdx.x == 0) p[0] = 1;                           // [byte_in_word]
  if (threadIdx.x == 1) reinterpret_cast<char*>(p)[2] = 1;  // [byte_in_word]
}

__device__ void wait() { __syncthreads(); }  // [two_callers]

__global__ void two_callers() {
  if (threadIdx.x < 32) {
    wait();
  } else {
    wait();
  }
}

__global__ void deadlock() {
  if (threadIdx.x < 16) __syncwarp();  // [deadlock]
  __syncthreads();                     // [deadlock]
}

__global__ void exited_lane(int* p) {
  if (threadIdx.x >= 20) return;
  p[threadIdx.x] = __shfl_down_sync(0xffffffff, 1, 16);  // [exited_lane]
}

__global__ void not_in_mask() { __syncwarp(0xffff); }  // [not_in_mask]

__global__ void absent_lane(float* p) {
  const float sum = 1.0f + __shfl_down_sync(0xffffffff, 1.0f, 16);
  if (threadIdx.x == 0) *p = sum;  // [absent_lane]
}

__global__ void unset_sum(float* p, int n) {
  float sum;
  for (int i = 0; i < n; ++i) sum += 1.0f;
  *p = sum;  // [unset_sum]
}

__global__ void stale_shared(int* p) {
  __shared__ int s;
  if (blockIdx.x == 0) s = 1;
  p[blockIdx.x] = s;  // [stale_shared]
}

__global__ void vector_store(int* p) {
  *reinterpret_cast<int2*>(p + 1) = make_int2(1, 2);  // [vector_store]
}

__global__ void both_kinds(int* p) {
  extern __shared__ int dynamic[];
  __shared__ volatile int fixed[8192];  // or nvcc would remove it
  fixed[*p] = dynamic[0] = 1;
}

__global__ void asserts(int n) { assert(n > 0); }  // [asserts]

// clang-format off
__global__ void spins(volatile int* p) { while (*p == 0) p[1] = 1; }  // [spins]
// clang-format on

int main(int, char** argv) {
  const std::string fault = argv[1];
  int *p, host[64] = {};
  cudaMalloc(&p, sizeof host);
  cudaMemset(p, 0, sizeof host);
  if (fault == "no_syncwarp") no_syncwarp<<<1, 32>>>(p);
  if (fault == "other_warp") other_warp<<<1, 64>>>(p);
  if (fault == "last_reads_atomics") last_reads_atomics<<<1, 64>>>(p);
  if (fault == "cleared_in_kernel") cleared_in_kernel<<<2, 1>>>(p);
  if (fault == "read_then_atomic") read_then_atomic<<<2, 1>>>(p);
  if (fault == "atomic_then_read") atomic_then_read<<<1, 2>>>(p);
  if (fault == "no_fence") no_fence<<<2, 1>>>(p);
  if (fault == "byte_in_word") byte_in_word<<<1, 2>>>(p);
  if (fault == "two_callers") two_callers<<<1, 64>>>();
  if (fault == "deadlock") deadlock<<<1, 32>>>();
  if (fault == "exited_lane") exited_lane<<<1, 32>>>(p);
  if (fault == "not_in_mask") not_in_mask<<<1, 32>>>();
  if (fault == "absent_lane") absent_lane<<<1, 16>>>((float*)p);
  if (fault == "unset_sum") unset_sum<<<1, 1>>>((float*)p, 3);
  if (fault == "stale_shared") stale_shared<<<2, 1>>>(p);
  if (fault == "vector_store") vector_store<<<1, 1>>>(p);
  if (fault == "both_kinds") both_kinds<<<1, 1, 20000>>>(p);  // [both_kinds]
  if (fault == "asserts") asserts<<<1, 1>>>(0);
  if (fault == "spins") spins<<<1, 1>>>(p);
  if (fault == "null") store<<<1, 1>>>(nullptr, 3);
  if (fault == "far") store<<<1, 1>>>(p, -1000000);
  if (fault == "host_global") store<<<1, 1>>>(&on_host, 0);
  if (fault == "freed") cudaFree(p), store<<<1, 1>>>(p, 0), p = nullptr;
  if (fault == "constant")
    cudaGetSymbolAddress((void**)host, table), store<<<1, 1>>>(*(int**)host, 0);
  if (fault == "empty_block") nothing<<<1, dim3(4, 0)>>>();        // [empty_block]
  if (fault == "deep_block") nothing<<<1, dim3(1, 1, 65)>>>();     // [deep_block]
  if (fault == "tall_grid") nothing<<<dim3(1, 65536), 1>>>();      // [tall_grid]
  if (fault == "bounded") bounded<<<1, 128>>>();                   // [bounded]
  if (fault == "no_opt_in") nothing<<<1, 1, 49153>>>();            // [no_opt_in]
  if (fault == "host_reads_symbol") host[0] = on_device;           // [host_reads_symbol]
  if (fault == "symbol_argument") store<<<1, 1>>>(&on_device, 0);  // [symbol_argument]
  if (fault == "symbol_copy") cudaMemcpy(host, table, 4, cudaMemcpyDeviceToHost);  // [symbol_copy]
  if (fault == "flag_too_soon") flag_too_soon<<<2, 1>>>(p);
  if (fault == "block_fence") block_fence<<<2, 1>>>(p);
  if (fault == "half_a_vector") half_a_vector<<<1, 1>>>((float*)p);
  if (fault == "host_free") free(p);                                  // [host_free]
  if (fault == "double_free") cudaFree(p), cudaFree(p), p = nullptr;  // [double_free]
  if (fault == "symbol_size") cudaMemcpyToSymbol(table, host, 20);    // [symbol_size]
  if (fault == "host_crash") *(volatile int*)nullptr = 1;             // [host_crash]
#ifndef __NVCC__                                                      // which rejects it
  if (fault == "no_chevrons") nothing();                              // [no_chevrons]
#endif
  if (fault == "floods")
    for (;;) fwrite(host, 1, sizeof host, stdout);  // [floods]
  const cudaError_t launch = cudaGetLastError(), run = cudaDeviceSynchronize();
  printf("%s %s\n", cudaGetErrorName(launch), cudaGetErrorName(run));
  cudaFree(p);
}
