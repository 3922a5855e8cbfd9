// diagonal(i) = matrix(i, i), for every i below min(rows, cols).
//   matrix [rows, cols]   diagonal [min(rows, cols)]

// BEGIN SOLUTION
constexpr int kCopyThreads = 256, kMaxCopyBlocks = 256;

__global__ void diagonal_kernel(View2<const float> matrix, View1<float> diagonal) {
  const int64_t threads_in_grid = int64_t(gridDim.x) * blockDim.x;
  const int64_t first = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  for (int64_t i = first; i < diagonal.shape[0]; i += threads_in_grid) diagonal(i) = matrix(i, i);
}
// END SOLUTION

void cuda_diagonal(View2<const float> matrix, View1<float> diagonal, cudaStream_t stream) {
  const int64_t n = diagonal.shape[0];
  // BEGIN SOLUTION
  if (n == 0) return;  // an empty grid is an error
  const int blocks = std::min<int64_t>((n + kCopyThreads - 1) / kCopyThreads, kMaxCopyBlocks);
  diagonal_kernel<<<blocks, kCopyThreads, 0, stream>>>(matrix, diagonal);
  // END SOLUTION
}
