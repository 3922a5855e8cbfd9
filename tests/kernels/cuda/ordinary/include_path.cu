// prints: 12
#include <beside.h>

#include <cstdio>
__global__ void count(int* d) { atomicAdd(d, 1); }
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  count<<<1, kThreads>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
