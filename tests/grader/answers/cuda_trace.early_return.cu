// Idle warps return before the barrier.
#define FULL_MASK 0xffffffffu
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
__device__ void atomic_add(float* total, float x) { atomicAdd(total, x); }
__device__ void atomic_add(int64_t* total, int64_t x) {
  atomicAdd(reinterpret_cast<unsigned long long*>(total), x);
}
template <class S>
__inline__ __device__ S warpReduceSum(S v) {
#pragma unroll
  for (int o = warpSize / 2; o > 0; o >>= 1) v += __shfl_down_sync(FULL_MASK, v, o);
  return v;
}
template <class T>
__global__ void __launch_bounds__(256)
    trace_kernel(const T* __restrict__ a, int64_t step, int64_t n, Sum<T>* total) {
  static __shared__ Sum<T> part[32];
  const int lane = threadIdx.x & 31, wid = threadIdx.x >> 5;
  const int64_t base = (int64_t)blockIdx.x * blockDim.x;
  if (base + wid * 32 >= n) return;
  Sum<T> s = 0;
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < n;
       i += (int64_t)gridDim.x * blockDim.x)
    s += a[i * step];
  s = warpReduceSum(s);
  if (lane == 0) part[wid] = s;
  __syncthreads();
  if (wid != 0) return;
  s = lane < blockDim.x / 32 && base + lane * 32 < n ? part[lane] : 0;
  s = warpReduceSum(s);
  if (lane == 0) atomic_add(total, s);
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
