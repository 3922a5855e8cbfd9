// prints: 8
#include <cuda_runtime.h>

#include <cstdio>
#ifdef __DRIVER_TYPES_H__
#define MUST(call) \
  if ((call) != cudaSuccess) return 1
#endif
__global__ void count(int* d) { atomicAdd(d, 1); }
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  count<<<1, 8>>>(d);
  MUST(cudaDeviceSynchronize());
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
