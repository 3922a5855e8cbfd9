// Grid-stride loop steps by blockDim only.
#include <cuda_runtime.h>
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define BLOCK 256
__global__ void __launch_bounds__(BLOCK) diag_kernel(const float* __restrict__ a, int64_t step,
                                                     float* __restrict__ d, int64_t ds, int64_t n) {
  int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
#pragma unroll 4
  // The bug is in the next line.
  for (; i < n; i += blockDim.x) d[i * ds] = __ldg(a + i * step);
}
void cuda_diagonal(View2<const float> matrix, View1<float> diagonal, cudaStream_t stream) {
  const int64_t n = diagonal.shape[0];
  if (n == 0) return;
  int blocks = (int)std::min<int64_t>(CEIL_DIV(n, BLOCK), 256);
  diag_kernel<<<blocks, BLOCK, 0, stream>>>(matrix.data, matrix.stride[0] + matrix.stride[1],
                                            diagonal.data, diagonal.stride[0], n);
}
