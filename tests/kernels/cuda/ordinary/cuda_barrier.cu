// prints: 32
#include <cstdio>
#include <cuda/barrier>
__global__ void pass(int* d) {
  __shared__ cuda::barrier<cuda::thread_scope_block> gate;
  __shared__ int s[32];
  if (threadIdx.x == 0) init(&gate, blockDim.x);
  __syncthreads();
  s[threadIdx.x] = threadIdx.x;
  gate.arrive_and_wait();
  d[threadIdx.x] = s[31 - threadIdx.x] + 1;
}
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  pass<<<1, 32>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
