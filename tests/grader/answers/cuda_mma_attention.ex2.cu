// With ex2.approx, and in the style of FlashAttention-2.
// Step 6 of 6: out = softmax(opt.scale * q k^T) v, with both products on tensor cores.
//   q, out [B, Hq, Lq, D]   k, v [B, Hkv, Lk, D]
// D is 64 or 128. In every tensor, each row is contiguous and starts at a multiple of 16 bytes.
// Step 5 of 6: the second product. The weights go from one mma to the next in registers.
// Step 4 of 6: the online softmax, on fragments. A lane has a part of two rows: r = 0 is the upper,
// in the elements 0 and 1 of each fragment, and r = 1 is the lower, in the elements 2 and 3.
// Step 3 of 6: the first product, from swizzled tiles. Warp w has the queries 16w to 16w + 15.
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
    const uint32_t dst = static_cast<uint32_t>(__cvta_generic_to_shared(tile + swizzled<D>(r, c)));
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], %2, %3;\n" ::"r"(dst), "l"(src),
                 "n"(16), "r"(ok ? 16 : 0));
  }
}

// The whole block calls this. Afterwards every thread may read all that any has started to copy.
__device__ void finish_copies() {
  asm volatile("cp.async.commit_group;\n" ::);
  asm volatile("cp.async.wait_group %0;\n" ::"n"(0));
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

// A warp's 16 rows of a matrix. Entry n is the fragment of the columns 8n to 8n + 7.
template <int Columns>
using Sums = float[Columns / 8][4];

// A warp's 16 queries, as A operands. Entry s is the fragment of the columns 16s to 16s + 15.
template <int D>
using Queries = uint32_t[D / 16][4];

// Four 8 by 8 matrices, by the whole warp. Lanes 8m to 8m + 7 point to the rows of matrix m.
__device__ void load_matrices(uint32_t (&to)[4], const void* row) {
  const uint32_t addr = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];\n"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(addr));
}

template <int D, class T>
__device__ void load_queries(Queries<D>& queries, const T* q_tile) {
  const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
#pragma unroll
  for (int s = 0; s < D / 16; ++s)
    load_matrices(queries[s], q_tile + swizzled<D>(warp * 16 + (lane & 15), 2 * s + (lane >> 4)));
}

// scores += the warp's queries times the transpose of the tile's kTile keys.
template <int D, class T>
__device__ void multiply_keys(Sums<kTile>& scores, const Queries<D>& queries, const T* k_tile) {
  const int lane = threadIdx.x & 31;
#pragma unroll
  for (int s = 0; s < D / 16; ++s) {
#pragma unroll
    for (int n = 0; n < kTile / 8; n += 2) {
      uint32_t kf[4];
      load_matrices(kf, k_tile + swizzled<D>(8 * n + (lane & 7) + (lane >> 4) * 8,
                                             2 * s + ((lane >> 3) & 1)));
      mma<T>(scores[n], queries[s], kf[0], kf[1]);
      mma<T>(scores[n + 1], queries[s], kf[2], kf[3]);
    }
  }
}

// The test, which is given.   q [kTile, D]   k [kTile, D]   out = q k^T [kTile, kTile]

// Calls visit(element, row, column) for each element that this lane holds. Rows are the block's.
template <int Columns, class Visit>
__device__ void for_each_element(Sums<Columns>& sums, Visit visit) {
  const int row = threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4, pair = threadIdx.x % 4 * 2;
  for (int n = 0; n < Columns / 8; ++n) {
    for (int e = 0; e < 4; ++e) visit(sums[n][e], row + e / 2 * 8, 8 * n + pair + e % 2);
  }
}

template <int D, class T>
__global__ void scores_test(View2<const T> q, View2<const T> k, View2<float> out) {
  __shared__ __align__(16) T q_tile[kTile * D], k_tile[kTile * D];
  start_copy<D>(q_tile, q, 0);
  start_copy<D>(k_tile, k, 0);
  finish_copies();
  Queries<D> queries;
  Sums<kTile> scores = {};
  load_queries<D>(queries, q_tile);
  multiply_keys<D>(scores, queries, k_tile);
  for_each_element<kTile>(scores, [&](float x, int i, int j) { out(i, j) = x; });
}

template <class T>
void mma_scores(View2<const T> q, View2<const T> k, View2<float> out, cudaStream_t stream) {
  const auto kernel = q.shape[1] == 64 ? scores_test<64, T> : scores_test<128, T>;
  kernel<<<1, kThreads, 0, stream>>>(q, k, out);
}

INSTANTIATE(mma_scores, half);

__device__ __forceinline__ float ex2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
// What a row carries from one tile of keys to the next.
struct Running {
  float max = -INFINITY;  // of the whole row
  float sum = 0.0f;       // of this lane's weights alone, if you like: see row_sum
};

// Helper functions of your own can go here.

// Row r sees the first `seen` keys of this tile, which may be 0 or fewer, or more than there are.
// The scores of the others become -INFINITY.
__device__ void hide_keys(Sums<kTile>& scores, int r, int seen) {
  const int col0 = (threadIdx.x & 3) * 2;
#pragma unroll
  for (int n = 0; n < kTile / 8; ++n)
#pragma unroll
    for (int e = 0; e < 2; ++e)
      if (8 * n + col0 + e >= seen) scores[n][2 * r + e] = -INFINITY;
}

// By the whole warp. Turns the scores of row r into weights, exp(score - new max), and updates
// `running`. Returns the correction, exp(old max - new max). While a row has seen no key, its
// weights are 0, and its correction may be 0 or 1.
__device__ float weigh(Sums<kTile>& scores, int r, Running& running) {
  constexpr float LOG2E = 1.4426950408889634f;
  float mx = running.max;
#pragma unroll
  for (int n = 0; n < kTile / 8; ++n) mx = fmaxf(mx, fmaxf(scores[n][2 * r], scores[n][2 * r + 1]));
  mx = fmaxf(mx, __shfl_xor_sync(0xffffffff, mx, 1));
  mx = fmaxf(mx, __shfl_xor_sync(0xffffffff, mx, 2));
  const float base = mx == -INFINITY ? 0.f : mx;
  const float corr = exp2f((running.max - base) * LOG2E);
  float sum = 0.f;
#pragma unroll
  for (int n = 0; n < kTile / 8; ++n)
#pragma unroll
    for (int e = 2 * r; e < 2 * r + 2; ++e)
      sum += scores[n][e] = ex2((scores[n][e] - base) * LOG2E);
  running.max = mx;
  running.sum = running.sum * corr + sum;
  return corr;
}

// By the whole warp, after the last tile. Each lane gets the sum of all the weights of its row.
__device__ float row_sum(const Running& running) {
  float s = running.sum;
  s += __shfl_xor_sync(0xffffffff, s, 1);
  s += __shfl_xor_sync(0xffffffff, s, 2);
  return s;
}

// The test, which is given. One warp takes 16 rows through L / kTile tiles, and row i sees the
// first seen(i) keys. Each of a row's four lanes reports what it has.
//   scores, weights [16, L]   maxima, corrections [L / kTile, 16, 4]   sums [16, 4]
__global__ void softmax_test(View2<const float> scores, View1<const int> seen, View3<float> maxima,
                             View2<float> weights, View3<float> corrections, View2<float> sums) {
  const int row = threadIdx.x / 4, place = threadIdx.x % 4;
  Running running[2];
  for (int j0 = 0; j0 < scores.shape[1]; j0 += kTile) {
    Sums<kTile> tile;
    for_each_element<kTile>(tile, [&](float& x, int i, int j) { x = scores(i, j0 + j); });
    for (int r = 0; r < 2; ++r) {
      hide_keys(tile, r, seen(row + 8 * r) - j0);
      corrections(j0 / kTile, row + 8 * r, place) = weigh(tile, r, running[r]);
      maxima(j0 / kTile, row + 8 * r, place) = running[r].max;
    }
    for_each_element<kTile>(tile, [&](float x, int i, int j) { weights(i, j0 + j) = x; });
  }
  for (int r = 0; r < 2; ++r) sums(row + 8 * r, place) = row_sum(running[r]);
}

void mma_softmax(View2<const float> scores, View1<const int> seen, View3<float> maxima,
                 View2<float> weights, View3<float> corrections, View2<float> sums,
                 cudaStream_t stream) {
  softmax_test<<<1, kWarp, 0, stream>>>(scores, seen, maxima, weights, corrections, sums);
}

// As load_matrices, but each of the four is transposed on the way.
__device__ void load_transposed(uint32_t (&to)[4], const void* row) {
  const uint32_t addr = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];\n"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(addr));
}

// output += the warp's weights, rounded to T, times the tile's kTile values.
template <int D, class T>
__device__ void multiply_values(Sums<D>& output, const Sums<kTile>& weights, const T* v_tile) {
  const int lane = threadIdx.x & 31;
#pragma unroll
  for (int s = 0; s < kTile / 16; ++s) {
    const uint32_t p[4] = {pack<T>(weights[2 * s][0], weights[2 * s][1]),
                           pack<T>(weights[2 * s][2], weights[2 * s][3]),
                           pack<T>(weights[2 * s + 1][0], weights[2 * s + 1][1]),
                           pack<T>(weights[2 * s + 1][2], weights[2 * s + 1][3])};
#pragma unroll
    for (int n = 0; n < D / 8; n += 2) {
      uint32_t vf[4];
      load_transposed(vf, v_tile + swizzled<D>(16 * s + (lane & 15), n + (lane >> 4)));
      mma<T>(output[n], p, vf[0], vf[1]);
      mma<T>(output[n + 1], p, vf[2], vf[3]);
    }
  }
}

// The test, which is given.   p [kTile, kTile], in float   v [kTile, D]   out = 1 + p v [kTile, D]
template <int D, class T>
__global__ void values_test(View2<const T> v, View2<const float> p, View2<float> out) {
  __shared__ __align__(16) T v_tile[kTile * D];
  start_copy<D>(v_tile, v, 0);
  finish_copies();
  Sums<kTile> weights;
  Sums<D> output;
  for_each_element<kTile>(weights, [&](float& x, int i, int j) { x = p(i, j); });
  for_each_element<D>(output, [](float& x, int, int) { x = 1.0f; });
  multiply_values<D>(output, weights, v_tile);
  for_each_element<D>(output, [&](float x, int i, int d) { out(i, d) = x; });
}

template <class T>
void mma_values(View2<const T> v, View2<const float> p, View2<float> out, cudaStream_t stream) {
  const auto kernel = v.shape[1] == 64 ? values_test<64, T> : values_test<128, T>;
  kernel<<<1, kThreads, 0, stream>>>(v, p, out);
}

INSTANTIATE(mma_values, half);

template <int D, class T>
__global__ void __launch_bounds__(kThreads)
    fa2_kernel(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out, float scale,
               bool causal, int shift) {
  __shared__ alignas(128) T sQ[kTile * D];
  __shared__ alignas(128) T sK[kTile * D];
  __shared__ alignas(128) T sV[kTile * D];
  const int Lq = q.shape[2], Lk = k.shape[2], b = blockIdx.z, h = blockIdx.y;
  const int hk = h / (q.shape[1] / k.shape[1]);
  const int i0 = blockIdx.x * kTile, lane = threadIdx.x & 31;
  const int row0 = i0 + (threadIdx.x >> 5) * 16 + (lane >> 2);
  const View2<const T> K = k[b][hk], V = v[b][hk];
  const int jend = causal ? min(Lk, i0 + kTile + shift) : Lk;
  start_copy<D>(sQ, q[b][h], i0);
  start_copy<D>(sK, K, 0);
  finish_copies();  // Q and the first K
  Queries<D> Q;
  load_queries<D>(Q, sQ);
  Sums<D> O = {};
  Running run[2];
  for (int j0 = 0; j0 < jend; j0 += kTile) {
    start_copy<D>(sV, V, j0);
    Sums<kTile> S = {};
    multiply_keys<D>(S, Q, sK);
    finish_copies();  // V landed
    if (j0 + kTile < jend) start_copy<D>(sK, K, j0 + kTile);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
#pragma unroll
      for (int n = 0; n < kTile / 8; ++n) S[n][2 * r] *= scale, S[n][2 * r + 1] *= scale;
      const int seen = causal ? min(Lk, row0 + 8 * r + shift + 1) : Lk;
      hide_keys(S, r, seen - j0);
      const float c = weigh(S, r, run[r]);
#pragma unroll
      for (int n = 0; n < D / 8; ++n) O[n][2 * r] *= c, O[n][2 * r + 1] *= c;
    }
    multiply_values<D>(O, S, sV);
    finish_copies();  // next K landed
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float l = row_sum(run[r]);
    const float inv = l > 0.f ? 1.f / l : 0.f;
    const int i = row0 + 8 * r;
    if (i >= Lq) continue;
    T* o = &out(b, h, i, 0);
#pragma unroll
    for (int n = 0; n < D / 8; ++n)
      *reinterpret_cast<uint32_t*>(o + 8 * n + 2 * (lane & 3)) =
          pack<T>(O[n][2 * r] * inv, O[n][2 * r + 1] * inv);
  }
}

template <class T>
void cuda_mma_attention(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out,
                        Options opt, cudaStream_t stream) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int shift = opt.causal == Causal::bottom_right ? k.shape[2] - Lq : 0;
  const dim3 grid((Lq + kTile - 1) / kTile, Hq, B);
  const bool causal = opt.causal != Causal::none;
  if (D == 64)
    fa2_kernel<64, T><<<grid, kThreads, 0, stream>>>(q, k, v, out, opt.scale, causal, shift);
  else
    fa2_kernel<128, T><<<grid, kThreads, 0, stream>>>(q, k, v, out, opt.scale, causal, shift);
}

INSTANTIATE(cuda_mma_attention, half, __nv_bfloat16);
