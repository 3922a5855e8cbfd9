// Style: Programming Guide cooperative launch (occupancy API, grid.sync, cg::reduce, stream-ordered
// scratch).
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

#define CUDA_CHECK(expr)                                                              \
  do {                                                                                \
    cudaError_t result = (expr);                                                      \
    if (result != cudaSuccess)                                                        \
      throw std::runtime_error(std::string(#expr ": ") + cudaGetErrorString(result)); \
  } while (0)

constexpr int numThreads = 256;

template <class T>
__global__ void traceKernel(View2<const T> matrix, int64_t n, Sum<T>* partials, Sum<T>* total) {
  cg::grid_group grid = cg::this_grid();
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<32> tile = cg::tiled_partition<32>(block);

  Sum<T> sum = 0;
  for (int64_t i = grid.thread_rank(); i < n; i += grid.num_threads()) sum += matrix(i, i);
  sum = cg::reduce(tile, sum, cg::plus<Sum<T>>());
  cg::invoke_one(tile, [&] {
    partials[grid.block_rank() * tile.meta_group_size() + tile.meta_group_rank()] = sum;
  });

  grid.sync();  // the only barrier

  if (grid.block_rank() == 0 && tile.meta_group_rank() == 0) {
    const unsigned count = grid.num_blocks() * tile.meta_group_size();
    sum = 0;
    for (unsigned i = tile.thread_rank(); i < count; i += tile.num_threads()) sum += partials[i];
    for (int offset = tile.size() / 2; offset > 0; offset /= 2) sum += tile.shfl_down(sum, offset);
    if (tile.thread_rank() == 0) *total = sum;
  }
}

template <class T>
void cuda_trace(View2<const T> matrix, Sum<T>* total, cudaStream_t stream) {
  int64_t n = std::min(matrix.shape[0], matrix.shape[1]);
  if (n == 0) {
    CUDA_CHECK(cudaMemsetAsync(total, 0, sizeof(Sum<T>), stream));
    return;
  }
  int dev = 0, supportsCoopLaunch = 0, numBlocksPerSm = 0;
  cudaDeviceProp deviceProp;
  CUDA_CHECK(cudaGetDevice(&dev));
  CUDA_CHECK(cudaDeviceGetAttribute(&supportsCoopLaunch, cudaDevAttrCooperativeLaunch, dev));
  CUDA_CHECK(cudaGetDeviceProperties(&deviceProp, dev));
  CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&numBlocksPerSm, traceKernel<T>,
                                                           numThreads, 0));
  if (!supportsCoopLaunch || numBlocksPerSm < 1) throw std::runtime_error("no cooperative launch");

  // One block for each SM at most, so that the last warp has little to add.
  dim3 dimBlock(numThreads, 1, 1);
  dim3 dimGrid((unsigned)std::min<int64_t>(deviceProp.multiProcessorCount,
                                           (n + numThreads - 1) / numThreads),
               1, 1);
  Sum<T>* partials = nullptr;
  CUDA_CHECK(cudaMallocAsync(&partials, dimGrid.x * (numThreads / 32) * sizeof(Sum<T>), stream));
  void* kernelArgs[] = {&matrix, &n, &partials, &total};
  cudaError_t launched =
      cudaLaunchCooperativeKernel((void*)traceKernel<T>, dimGrid, dimBlock, kernelArgs, 0, stream);
  CUDA_CHECK(cudaFreeAsync(partials, stream));
  CUDA_CHECK(launched);
}

INSTANTIATE(cuda_trace, int, float);
