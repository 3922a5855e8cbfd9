// prints: 10
#include <cstdio>
__device__ unsigned arrived = 0;
__global__ void total(int* d) {
  d[1 + blockIdx.x] = blockIdx.x + 1;
  __threadfence();
  if (atomicInc(&arrived, gridDim.x) != gridDim.x - 1) return;
  for (int b = 0; b < gridDim.x; ++b) d[0] += ((volatile int*)d)[1 + b];
  arrived = 0;  // every other block has already taken its ticket
}
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  total<<<4, 1>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
