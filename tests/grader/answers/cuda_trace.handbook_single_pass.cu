// Style: CUDA Handbook single-pass reduction (__device__ partials, __threadfence, a ticket; the
// last block finishes).

template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

#define MAX_BLOCKS 120
#define NUM_THREADS 512
#define FULL_MASK 0xffffffffu

__device__ unsigned int g_blocksDone = 0;  // atomicInc wraps it back to 0 for the next call
template <class ReductionType>
__device__ ReductionType g_partials[MAX_BLOCKS];

__device__ __forceinline__ unsigned int LaneId() {
  unsigned int ret;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(ret));
  return ret;
}

__device__ __forceinline__ float ShuffleXor(float x, int mask) {
  return __shfl_xor_sync(FULL_MASK, x, mask);
}
__device__ __forceinline__ int64_t ShuffleXor(int64_t x, int mask) {
  int lo, hi;
  asm volatile("mov.b64 {%0, %1}, %2;" : "=r"(lo), "=r"(hi) : "l"(x));
  lo = __shfl_xor_sync(FULL_MASK, lo, mask);
  hi = __shfl_xor_sync(FULL_MASK, hi, mask);
  asm volatile("mov.b64 %0, {%1, %2};" : "=l"(x) : "r"(lo), "r"(hi));
  return x;
}

template <class ReductionType>
__device__ ReductionType WarpSum(ReductionType x) {
#pragma unroll
  for (int mask = 16; mask; mask >>= 1) x += ShuffleXor(x, mask);
  return x;
}

template <class ReductionType, class T>
__global__ void __launch_bounds__(NUM_THREADS)
    TraceSinglePass(ReductionType* out, const T* __restrict__ in, ptrdiff_t pitch, ptrdiff_t N) {
  __shared__ ReductionType sWarps[NUM_THREADS / 32];
  const unsigned int lane = LaneId(), warp = threadIdx.x >> 5;

  ReductionType sum = 0;
  for (ptrdiff_t i = blockIdx.x * blockDim.x + threadIdx.x; i < N; i += blockDim.x * gridDim.x) {
    sum += __ldg(in + i * pitch);
  }
  sum = WarpSum(sum);
  if (lane == 0) sWarps[warp] = sum;
  __syncthreads();
  if (warp != 0) return;

  sum = WarpSum(lane < NUM_THREADS / 32 ? sWarps[lane] : ReductionType(0));
  if (gridDim.x == 1) {
    if (lane == 0) *out = sum;
    return;
  }

  volatile ReductionType* partials = g_partials<ReductionType>;
  int lastBlock = 0;
  if (lane == 0) {
    partials[blockIdx.x] = sum;
    __threadfence();  // publish the partial before taking a ticket
    lastBlock = atomicInc(&g_blocksDone, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncwarp();
  if (__any_sync(FULL_MASK, lastBlock)) {
    sum = 0;
    for (unsigned int i = lane; i < gridDim.x; i += 32) sum += partials[i];
    sum = WarpSum(sum);
    if (lane == 0) *out = sum;
  }
}

template <class T>
void cuda_trace(View2<const T> matrix, Sum<T>* total, cudaStream_t stream) {
  const int64_t n = std::min(matrix.shape[0], matrix.shape[1]);
  if (0 == n) {
    cudaMemsetAsync(total, 0, sizeof(Sum<T>), stream);
    return;
  }
  const int numBlocks = (int)std::min<int64_t>(MAX_BLOCKS, (n + NUM_THREADS - 1) / NUM_THREADS);
  TraceSinglePass<Sum<T>, T><<<numBlocks, NUM_THREADS, 0, stream>>>(
      total, matrix.data, matrix.stride[0] + matrix.stride[1], n);
}

INSTANTIATE(cuda_trace, int, float);
