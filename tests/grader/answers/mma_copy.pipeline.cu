// With __pipeline_memcpy_async.
// Step 2 of 6: a swizzled tile in shared memory, filled by cp.async. D is 64 or 128.
// Step 1 of 6: the tensor core's instruction. T is half or __nv_bfloat16.
//   c = a b     a [16, 16]   b [16, 16]   c [16, 16], in float

constexpr int kWarp = 32;

// Two numbers, rounded to T, in one register. `low` takes its lower 16 bits.
template <class T>
__device__ uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, half>) {
    half2 h = __float22half2_rn(make_float2(low, high));
    return *reinterpret_cast<uint32_t*>(&h);
  } else {
    __nv_bfloat162 h = __float22bfloat162_rn(make_float2(low, high));
    return *reinterpret_cast<uint32_t*>(&h);
  }
}

// c += a b, by the whole warp, on fragments of a [16, 16], b [16, 8] and c [16, 8].
template <class T>
__device__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA_16816(TY)                                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TY "." TY                         \
               ".f32 "                                                                    \
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};\n"              \
               : "=f"(c[0]), "=f"(c[1]), "=f"(c[2]), "=f"(c[3])                           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "f"(c[0]), \
                 "f"(c[1]), "f"(c[2]), "f"(c[3]))
  if constexpr (std::is_same_v<T, half>)
    MMA_16816("f16");
  else
    MMA_16816("bf16");
}

// One warp, which reads its fragments straight from a and b.
template <class T>
__global__ void tile_test(View2<const T> a, View2<const T> b, View2<float> c) {
  const int g = threadIdx.x >> 2, t = (threadIdx.x & 3) * 2;
  uint32_t A[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int r = g + (i & 1) * 8, k = t + (i >> 1) * 8;
    A[i] = pack<T>(a(r, k), a(r, k + 1));
  }
#pragma unroll
  for (int n = 0; n < 16; n += 8) {
    float acc[4] = {0.f, 0.f, 0.f, 0.f};
    mma<T>(acc, A, pack<T>(b(t, n + g), b(t + 1, n + g)),
           pack<T>(b(t + 8, n + g), b(t + 9, n + g)));
#pragma unroll
    for (int e = 0; e < 4; ++e) c(g + (e >> 1) * 8, n + t + (e & 1)) = acc[e];
  }
}

template <class T>
void mma_tile(View2<const T> a, View2<const T> b, View2<float> c, cudaStream_t stream) {
  tile_test<<<1, kWarp, 0, stream>>>(a, b, c);
}

INSTANTIATE(mma_tile, half, __nv_bfloat16);
#include <cuda_pipeline.h>

constexpr int kTile = 64;      // rows in a tile: of queries, of keys or of values
constexpr int kThreads = 128;  // in a block
constexpr int kChunk = 8;      // elements in 16 bytes

// Where a chunk of a row starts in a tile, in elements. It takes the place of chunk ^ (row % 8).
template <int D>
__device__ int swizzled(int row, int chunk) {
  return row * D + ((chunk ^ (row & 7)) << 3);
}

// The whole block starts to copy kTile rows, from row `first` on, and does not wait for them.
// Rows beyond the end of `rows` become zeros.
template <int D, class T>
__device__ void start_copy(T* tile, View2<const T> rows, int first) {
  constexpr int CPR = D / kChunk;
#pragma unroll
  for (int it = 0; it < kTile * CPR / kThreads; ++it) {
    const int idx = it * kThreads + threadIdx.x, r = idx / CPR, c = idx % CPR;
    const bool ok = first + r < rows.shape[0];
    const T* src = rows.data + (ok ? first + r : 0) * rows.stride[0] + c * kChunk;
    __pipeline_memcpy_async(tile + swizzled<D>(r, c), src, 16, ok ? 0 : 16);
  }
}

// The whole block calls this. Afterwards every thread may read all that any has started to copy.
__device__ void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

// The test, which is given. `image` [kTile, D] gets the tile just as it lies in shared memory.
template <int D, class T>
__global__ void copy_test(View2<const T> rows, int first, View2<T> image) {
  __shared__ __align__(16) T tile[kTile * D];
  start_copy<D>(tile, rows, first);
  finish_copies();
  for (int n = threadIdx.x; n < kTile * D; n += kThreads) image(n / D, n % D) = tile[n];
}

template <class T>
void mma_copy(View2<const T> rows, int first, View2<T> image, cudaStream_t stream) {
  const auto kernel = rows.shape[1] == 64 ? copy_test<64, T> : copy_test<128, T>;
  kernel<<<1, kThreads, 0, stream>>>(rows, first, image);
}

INSTANTIATE(mma_copy, half);
