// prints: 4
#include <cuda_profiler_api.h>

#include <cstdio>
__global__ void count(int* d) { atomicAdd(d, 1); }
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  cudaProfilerStart();
  count<<<1, 4>>>(d);
  cudaProfilerStop();
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
