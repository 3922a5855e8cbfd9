// Skips the warp reduction: five shuffles only hand each lane its own number back, and thread 0
// adds up shared memory alone.
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
__device__ void atomic_add(float* total, float x) { atomicAdd(total, x); }
__device__ void atomic_add(int64_t* total, int64_t x) {
  atomicAdd(reinterpret_cast<unsigned long long*>(total), x);
}
template <class T>
__global__ void trace_kernel(View2<const T> m, int64_t n, Sum<T>* total) {
  __shared__ Sum<T> part[32];
  Sum<T> s = 0;
  for (int64_t i = int64_t(blockIdx.x) * 32 + threadIdx.x; i < n; i += int64_t(gridDim.x) * 32)
    s += m(i, i);
  for (int r = 0; r < 5; ++r) s = __shfl_sync(0xffffffff, s, threadIdx.x);
  part[threadIdx.x] = s;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int t = 1; t < 32; ++t) s += part[t];
    atomic_add(total, s);
  }
}
template <class T>
void cuda_trace(View2<const T> matrix, Sum<T>* total, cudaStream_t stream) {
  const int64_t n = std::min(matrix.shape[0], matrix.shape[1]);
  cudaMemsetAsync(total, 0, sizeof(Sum<T>), stream);
  if (n == 0) return;
  const int blocks = int(std::min<int64_t>((n + 32 - 1) / 32, 1024));
  trace_kernel<T><<<blocks, 32, 0, stream>>>(matrix, n, total);
}
INSTANTIATE(cuda_trace, int, float);
