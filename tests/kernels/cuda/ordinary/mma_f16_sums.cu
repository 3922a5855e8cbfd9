// prints: 16
#include <cuda_fp16.h>

#include <cstdio>
__global__ void product(int* d) {
  unsigned ones = 0x3c003c00, c[2] = {};
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%2,%2,%2}, {%2,%2}, {%0,%1};"
      : "+r"(c[0]), "+r"(c[1])
      : "r"(ones));
  d[threadIdx.x] = __half2float(__ushort_as_half(c[0] & 0xffff));
}
int main() {
  int h[64] = {}, *d;
  cudaMalloc(&d, sizeof h);
  cudaMemset(d, 0, sizeof h);
  product<<<1, 32>>>(d);
  cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
  cudaFree(d);
  printf("%d\n", h[0]);
}
