// One pass over tiles of 16 by 16, a thread for each pair, and atomics for dq.
constexpr int T = 16, W = 65;

__global__ void prepare(View4<const float> out, View4<const float> d_out, View3<float> delta,
                        View4<float> dq) {
  const int b = blockIdx.z, h = blockIdx.y, i = blockIdx.x;
  float sum = 0;
  for (int d = threadIdx.x; d < out.shape[3]; d += 32) sum += out(b, h, i, d) * d_out(b, h, i, d);
  for (int by = 16; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by);
  if (threadIdx.x == 0) delta(b, h, i) = sum;
  for (int d = threadIdx.x; d < dq.shape[3]; d += 32) dq(b, h, i, d) = 0;
}

__device__ void fetch(float (&tile)[T][W], View2<const float> from, int first) {
  for (int d = threadIdx.x; d < from.shape[1]; d += T) {
    tile[threadIdx.y][d] = first + threadIdx.y < from.shape[0] ? from(first + threadIdx.y, d) : 0;
  }
}

__global__ void one_pass(View4<const float> q, View4<const float> k, View4<const float> v,
                         View3<const float> lse, View4<const float> d_out, View4<float> dq,
                         View4<float> dk, View4<float> dv, View3<const float> delta, float scale,
                         int shift) {
  __shared__ float Q[T][W], K[T][W], V[T][W], dO[T][W], P[T][T + 1], dS[T][T + 1];
  const int Lq = q.shape[2], Lk = k.shape[2], D = q.shape[3], Dv = v.shape[3];
  const int b = blockIdx.z, g = blockIdx.y, j0 = blockIdx.x * T, x = threadIdx.x, y = threadIdx.y;
  const int group = q.shape[1] / k.shape[1];
  fetch(K, k[b][g], j0);
  fetch(V, v[b][g], j0);
  float dk_sum[4] = {}, dv_sum[4] = {};
  for (int h = g * group; h < g * group + group; ++h) {
    for (int i0 = 0; i0 < Lq; i0 += T) {
      __syncthreads();
      fetch(Q, q[b][h], i0);
      fetch(dO, d_out[b][h], i0);
      __syncthreads();
      P[y][x] = dS[y][x] = 0;
      if (i0 + y < Lq && j0 + x < Lk && j0 + x <= i0 + y + shift) {
        float s = 0, dp = 0;
        for (int d = 0; d < D; ++d) s += Q[y][d] * K[x][d];
        for (int d = 0; d < Dv; ++d) dp += dO[y][d] * V[x][d];
        P[y][x] = __expf(s * scale - lse(b, h, i0 + y));
        dS[y][x] = scale * P[y][x] * (dp - delta(b, h, i0 + y));
      }
      __syncthreads();
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const int d = c * T + x;
        float dq_sum = 0;
        for (int n = 0; n < T && d < Dv; ++n) dv_sum[c] += P[n][y] * dO[n][d];
        for (int n = 0; n < T && d < D; ++n) {
          dk_sum[c] += dS[n][y] * Q[n][d];
          dq_sum += dS[y][n] * K[n][d];
        }
        if (d < D && i0 + y < Lq) atomicAdd(&dq(b, h, i0 + y, d), dq_sum);
      }
    }
  }
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    if (j0 + y < Lk && c * T + x < D) dk(b, g, j0 + y, c * T + x) = dk_sum[c];
    if (j0 + y < Lk && c * T + x < Dv) dv(b, g, j0 + y, c * T + x) = dv_sum[c];
  }
}

void cuda_flash_backward(View4<const float> q, View4<const float> k, View4<const float> v,
                         View4<const float> out, View3<const float> lse, View4<const float> d_out,
                         View4<float> dq, View4<float> dk, View4<float> dv, View3<float> delta,
                         Options opt, cudaStream_t stream) {
  const int B = q.shape[0], Lq = q.shape[2], Lk = k.shape[2];
  const int shift = opt.causal == Causal::none ? Lk : opt.causal == Causal::top_left ? 0 : Lk - Lq;
  prepare<<<dim3(Lq, q.shape[1], B), 32, 0, stream>>>(out, d_out, delta, dq);
  one_pass<<<dim3((Lk + T - 1) / T, k.shape[1], B), dim3(T, T), 0, stream>>>(
      q, k, v, lse, d_out, dq, dk, dv, delta, opt.scale, shift);
}
