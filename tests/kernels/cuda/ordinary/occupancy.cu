// prints: 1
#include <cstdio>
__global__ void count(int* d) { atomicAdd(d, 1); }
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  int blocks, threads;
  cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, count, 0, 0);
  count<<<1, threads>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0] == threads);
}
