// Skips the online softmax: a first sweep over k finds the maxima, and a second works out every
// score again.
__device__ int visible(Causal c, int i, int Lq, int Lk) {
  if (c == Causal::none) return Lk;
  return max(0, min(Lk, i + 1 + (c == Causal::bottom_right ? Lk - Lq : 0)));
}
constexpr int R = 32;
template <class T>
__device__ void stage(float (*to)[33], View2<const T> from, int row0, int rows, int col0) {
  const int c = col0 + threadIdx.x;
  for (int r = threadIdx.y; r < 32; r += 8)
    to[r][threadIdx.x] = row0 + r < rows && c < from.shape[1] ? float(from(row0 + r, c)) : 0.0f;
}
template <class T>
__global__ void __launch_bounds__(256)
    attend(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out, Options opt) {
  __shared__ float X[32][33], Y[32][33], P[32][33], total[32];
  const int Lq = q.shape[2], Lk = k.shape[2], D = q.shape[3], Dv = v.shape[3], Hq = q.shape[1];
  const int tiles = (Lq + R - 1) / R, i0 = blockIdx.x % tiles * R, h = blockIdx.x / tiles % Hq,
            b = blockIdx.x / tiles / Hq;
  const int g = h / (Hq / int(k.shape[1])), end = visible(opt.causal, min(Lq, i0 + R) - 1, Lq, Lk);
  const int tx = threadIdx.x, ty = threadIdx.y,
            mine = i0 + tx < Lq ? visible(opt.causal, i0 + tx, Lq, Lk) : 0;
  float acc[8][4] = {}, top = -INFINITY, mass = 0;  // top and mass: row tx, in warp 0
  for (int j0 = 0; j0 < end; j0 += 32) {
    float s[4] = {};
    for (int d0 = 0; d0 < D; d0 += 32) {
      __syncthreads();
      stage(X, q[b][h], i0, Lq, d0);
      stage(Y, k[b][g], j0, end, d0);
      __syncthreads();
      for (int d = 0; d < min(32, D - d0); ++d) {
        const float y = Y[tx][d];
#pragma unroll
        for (int r = 0; r < 4; ++r) s[r] += X[4 * ty + r][d] * y;
      }
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) P[4 * ty + r][tx] = s[r] * opt.scale;
    __syncthreads();
    const int n = min(32, mine - j0);
    if (ty == 0)
      for (int t = 0; t < n; ++t) top = fmaxf(top, P[tx][t]);
  }
  for (int j0 = 0; j0 < end; j0 += 32) {
    float s[4] = {};
    for (int d0 = 0; d0 < D; d0 += 32) {
      __syncthreads();
      stage(X, q[b][h], i0, Lq, d0);
      stage(Y, k[b][g], j0, end, d0);
      __syncthreads();
      for (int d = 0; d < min(32, D - d0); ++d) {
        const float y = Y[tx][d];
#pragma unroll
        for (int r = 0; r < 4; ++r) s[r] += X[4 * ty + r][d] * y;
      }
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) P[4 * ty + r][tx] = s[r] * opt.scale;
    __syncthreads();
    const int n = min(32, mine - j0);
    if (ty == 0) {
      for (int t = 0; t < 32; ++t) {
        const float p = t < n ? expf(P[tx][t] - top) : 0.0f;
        P[tx][t] = p;
        mass += p;
      }
    }
#pragma unroll
    for (int c = 0; c < 8; ++c)
      if (32 * c < Dv) {
        __syncthreads();
        stage(Y, v[b][g], j0, end, 32 * c);
        __syncthreads();
        for (int t = 0; t < min(32, end - j0); ++t) {
          const float y = Y[t][tx];
#pragma unroll
          for (int r = 0; r < 4; ++r) acc[c][r] += P[4 * ty + r][t] * y;
        }
      }
  }
  if (ty == 0) total[tx] = mass;
  __syncthreads();
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const float l = total[4 * ty + r];
#pragma unroll
    for (int c = 0; c < 8; ++c)
      if (i0 + 4 * ty + r < Lq && 32 * c + tx < Dv)
        out(b, h, i0 + 4 * ty + r, 32 * c + tx) = T(l > 0 ? acc[c][r] / l : 0.0f);
  }
}
template <class T>
void cuda_flash_attention(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out,
                          Options opt, cudaStream_t stream) {
  const unsigned blocks = q.shape[0] * q.shape[1] * ((q.shape[2] + R - 1) / R);
  attend<T><<<blocks, dim3(32, 8), 0, stream>>>(q, k, v, out, opt);
}
INSTANTIATE(cuda_flash_attention, float, half);
