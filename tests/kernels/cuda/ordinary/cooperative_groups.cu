// prints: 63
#include <cooperative_groups.h>

#include <cstdio>
namespace cg = cooperative_groups;
__global__ void flip(int* d) {
  __shared__ int s[64];
  cg::thread_block block = cg::this_thread_block();
  s[block.thread_rank()] = block.thread_rank();
  cg::sync(block);
  d[threadIdx.x] = s[63 - threadIdx.x];
}
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  flip<<<1, 64>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
