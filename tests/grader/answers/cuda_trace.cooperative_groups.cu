// With cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
__device__ void atomic_add(float* total, float x) { atomicAdd(total, x); }
__device__ void atomic_add(int64_t* total, int64_t x) {
  atomicAdd(reinterpret_cast<unsigned long long*>(total), x);
}
template <class T>
__global__ void __launch_bounds__(256)
    trace_kernel(const T* __restrict__ a, int64_t step, int64_t n, Sum<T>* total) {
  auto grid = cg::this_grid();
  auto block = cg::this_thread_block();
  auto warp = cg::tiled_partition<32>(block);
  __shared__ Sum<T> part[32];
  Sum<T> s = 0;
  for (int64_t i = grid.thread_rank(); i < n; i += grid.size()) s += a[i * step];
  s = cg::reduce(warp, s, cg::plus<Sum<T>>());
  if (warp.thread_rank() == 0) part[warp.meta_group_rank()] = s;
  block.sync();
  if (warp.meta_group_rank() != 0) return;
  s = warp.thread_rank() < warp.meta_group_size() ? part[warp.thread_rank()] : 0;
  s = cg::reduce(warp, s, cg::plus<Sum<T>>());
  if (warp.thread_rank() == 0) atomic_add(total, s);
}
template <class T>
void cuda_trace(View2<const T> matrix, Sum<T>* total, cudaStream_t stream) {
  const int64_t n = std::min(matrix.shape[0], matrix.shape[1]);
  cudaMemsetAsync(total, 0, sizeof(Sum<T>), stream);
  if (n == 0) return;
  int blocks = (int)std::min<int64_t>((n + 255) / 256, 256);
  trace_kernel<T>
      <<<blocks, 256, 0, stream>>>(matrix.data, matrix.stride[0] + matrix.stride[1], n, total);
}
INSTANTIATE(cuda_trace, int, float);
