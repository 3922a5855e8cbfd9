// Style: modern CUDA C++: cooperative groups (cg::reduce, invoke_one) with libcu++ atomic_ref.

// An int matrix is summed in int64_t, and a float matrix in float.
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cuda/atomic>

namespace cg = cooperative_groups;

namespace {

constexpr unsigned block_size = 256;

void throw_on_error(cudaError_t e) {
  if (e != cudaSuccess) throw std::runtime_error(cudaGetErrorString(e));
}

template <class T>
__global__ void __launch_bounds__(block_size)
    trace_kernel(const __grid_constant__ View2<const T> matrix, int64_t n, Sum<T>* total) {
  using S = Sum<T>;
  __shared__ S block_sum;

  auto grid = cg::this_grid();
  auto block = cg::this_thread_block();
  auto warp = cg::tiled_partition<32>(block);

  if (block.thread_rank() == 0) block_sum = S{};
  block.sync();

  S mine{};
  for (int64_t i = grid.thread_rank(); i < n; i += grid.num_threads()) mine += matrix(i, i);
  mine = cg::reduce(warp, mine, cg::plus<S>());

  cg::invoke_one(warp, [&] {
    cuda::atomic_ref<S, cuda::thread_scope_block>(block_sum).fetch_add(mine,
                                                                       cuda::memory_order_relaxed);
  });
  block.sync();

  if (block.thread_rank() == 0) {
    cuda::atomic_ref<S, cuda::thread_scope_device> result(*total);
    result.fetch_add(block_sum, cuda::memory_order_relaxed);
  }
}

}  // namespace

template <class T>
void cuda_trace(View2<const T> matrix, Sum<T>* total, cudaStream_t stream) {
  const int64_t n = std::min(matrix.shape[0], matrix.shape[1]);
  throw_on_error(cudaMemsetAsync(total, 0, sizeof *total, stream));
  if (n == 0) return;

  int device = 0, sms = 0;
  throw_on_error(cudaGetDevice(&device));
  throw_on_error(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));

  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(std::min<int64_t>((n + block_size - 1) / block_size, 4 * sms)));
  config.blockDim = dim3(block_size);
  config.stream = stream;
  throw_on_error(cudaLaunchKernelEx(&config, trace_kernel<T>, matrix, n, total));
}

INSTANTIATE(cuda_trace, int, float);
