// prints: 2
#include <cstdio>
__global__ void count(int* d) { atomicAdd(d, 1); }
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  int mode;
  cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, 0);
  if (mode != cudaComputeModeProhibited) count<<<1, 2>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
