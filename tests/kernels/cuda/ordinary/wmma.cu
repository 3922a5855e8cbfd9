// prints: 32
#include <mma.h>

#include <cstdio>
using namespace nvcuda::wmma;
__global__ void product(int* d) {
  __shared__ __align__(32) float out[256];
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(a, half(1.0f));
  fill_fragment(b, half(2.0f));
  fill_fragment(c, 0.0f);
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, 16, mem_row_major);
  __syncwarp();
  d[threadIdx.x] = out[threadIdx.x];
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
