// 255 registers for each of 1,024 threads, where an SM has 65,536.
#include <cuda_fp16.h>
#include <math_constants.h>
#define FULL 0xffffffffu
#define BQ 32
#define BK 32
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
__device__ __forceinline__ float warp_max(float x) {
#pragma unroll
  for (int o = 16; o; o >>= 1) x = fmaxf(x, __shfl_xor_sync(FULL, x, o));
  return x;
}
__device__ __forceinline__ float warp_sum(float x) {
#pragma unroll
  for (int o = 16; o; o >>= 1) x += __shfl_xor_sync(FULL, x, o);
  return x;
}
template <class T>
__device__ __forceinline__ void load_tile(float* dst, int pitch, const T* __restrict__ src,
                                          int64_t sr, int64_t sc, int r0, int rows, int L,
                                          int cols) {
  for (int r = threadIdx.y; r < rows; r += BQ)
    for (int c = threadIdx.x; c < cols; c += 32)
      dst[r * pitch + c] = r0 + r < L ? static_cast<float>(src[(r0 + r) * sr + c * sc]) : 0.f;
}
template <class T>
__global__ void fa_kernel(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out,
                          float scale, bool causal, int shift) {
  extern __shared__ float smem[];
  const int Lq = q.shape[2], Lk = k.shape[2], D = q.shape[3], Dv = v.shape[3];
  const int lane = threadIdx.x, w = threadIdx.y, b = blockIdx.z, h = blockIdx.y;
  const int hk = h / (q.shape[1] / k.shape[1]);
  const int i0 = blockIdx.x * BQ, i = i0 + w, kp = D | 1;
  float* sQ = smem;
  float* sKV = smem;
  const T* Q = q.data + b * q.stride[0] + h * q.stride[1];
  const T* K = k.data + b * k.stride[0] + hk * k.stride[1];
  const T* V = v.data + b * v.stride[0] + hk * v.stride[1];
  load_tile(sQ, D, Q, q.stride[2], q.stride[3], i0, BQ, Lq, D);
  __syncthreads();
  float qr[256];
#pragma unroll
  for (int d = 0; d < 256; ++d) qr[d] = d < D ? sQ[w * D + d] : 0.f;
  __syncthreads();
  float m = -CUDART_INF_F, l = 0.f, acc[8] = {0.f};
  const int jend = causal ? min(Lk, i0 + BQ + shift) : Lk;
  for (int j0 = 0; j0 < jend; j0 += BK) {
    load_tile(sKV, kp, K, k.stride[2], k.stride[3], j0, BK, Lk, D);
    __syncthreads();  // K ready
    float s = 0.f;
#pragma unroll
    for (int d = 0; d < 256; ++d)
      if (d < D) s = fmaf(qr[d], sKV[lane * kp + d], s);
    s *= scale;
    const int j = j0 + lane;
    if (j >= Lk || (causal && j > i + shift)) s = -CUDART_INF_F;
    const float mn = fmaxf(m, warp_max(s));
    const float ms = mn == -CUDART_INF_F ? 0.f : mn;
    const float p = __expf(s - ms), c = __expf(m - ms);
    l = l * c + warp_sum(p);
    m = mn;
    __syncthreads();  // K consumed
    load_tile(sKV, Dv, V, v.stride[2], v.stride[3], j0, BK, Lk, Dv);
    __syncthreads();  // V ready
#pragma unroll
    for (int x = 0; x < 8; ++x) acc[x] *= c;
    for (int t = 0; t < BK; ++t) {
      const float pt = __shfl_sync(FULL, p, t);
#pragma unroll
      for (int x = 0; x < 8; ++x)
        if (lane + 32 * x < Dv) acc[x] = fmaf(pt, sKV[t * Dv + lane + 32 * x], acc[x]);
    }
    __syncthreads();  // V consumed
  }
  if (i >= Lq) return;
  T* O = out.data + b * out.stride[0] + h * out.stride[1] + i * out.stride[2];
  const float inv = l > 0.f ? __frcp_rn(l) : 0.f;
#pragma unroll
  for (int x = 0; x < 8; ++x)
    if (lane + 32 * x < Dv) O[(lane + 32 * x) * out.stride[3]] = static_cast<T>(acc[x] * inv);
}
template <class T>
void cuda_flash_attention(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out,
                          Options opt, cudaStream_t stream) {
  const int B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3], Dv = v.shape[3],
            Lk = k.shape[2];
  const size_t smem = sizeof(float) * (BK * std::max(D | 1, Dv));
  if (smem > 48 * 1024)
    cudaFuncSetAttribute(fa_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
  dim3 grid(CEIL_DIV(Lq, BQ), Hq, B), block(32, BQ);
  const int shift = opt.causal == Causal::bottom_right ? Lk - Lq : 0;
  fa_kernel<T>
      <<<grid, block, smem, stream>>>(q, k, v, out, opt.scale, opt.causal != Causal::none, shift);
}
INSTANTIATE(cuda_flash_attention, float, half);
