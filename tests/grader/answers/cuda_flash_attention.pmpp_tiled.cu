// Style: PMPP's tiled matrix multiplication: a square 2D block, a thread for each score, phases,
// thread coarsening.
#define TILE_WIDTH 32
#define MAX_HEAD 256
#define COARSE_FACTOR (MAX_HEAD / TILE_WIDTH)

#define gpuErrchk(ans)                    \
  {                                       \
    gpuAssert((ans), __FILE__, __LINE__); \
  }
inline void gpuAssert(cudaError_t code, const char* file, int line, bool abort = true) {
  if (code != cudaSuccess) {
    fprintf(stderr, "%s at %s:%d\n", cudaGetErrorString(code), file, line);
    if (abort) exit(code);
  }
}

__device__ inline float toFloat(float x) { return x; }
__device__ inline float toFloat(half x) { return __half2float(x); }
__device__ inline void store(float& to, float x) { to = x; }
__device__ inline void store(half& to, float x) { to = __float2half(x); }

template <class T>
__global__ void __launch_bounds__(TILE_WIDTH* TILE_WIDTH)
    attentionKernel(View4<const T> Q, View4<const T> K, View4<const T> V, View4<T> O, Options opt) {
  __shared__ float Qds[TILE_WIDTH][MAX_HEAD];
  __shared__ float KVds[TILE_WIDTH][TILE_WIDTH + 1];  // padded: K is read down its columns
  __shared__ float Sds[TILE_WIDTH][TILE_WIDTH + 1];
  __shared__ float max_s[TILE_WIDTH], sum_s[TILE_WIDTH], fix_s[TILE_WIDTH];

  int tx = threadIdx.x;
  int ty = threadIdx.y;
  int h = blockIdx.y;
  int b = blockIdx.z;
  int Lq = Q.shape[2], Lk = K.shape[2], D = Q.shape[3], Dv = V.shape[3];
  int hkv = h / (Q.shape[1] / K.shape[1]);
  int Row = blockIdx.x * TILE_WIDTH + ty;

  int reach = Lk;  // a query sees the keys up to its own index plus this
  if (opt.causal == Causal::top_left) reach = 0;
  if (opt.causal == Causal::bottom_right) reach = Lk - Lq;
  int numKeys = min(Lk, min(Lq, (int)(blockIdx.x + 1) * TILE_WIDTH) + reach);

  for (int d = tx; d < D; d += TILE_WIDTH) {
    Qds[ty][d] = (Row < Lq) ? toFloat(Q(b, h, Row, d)) : 0.0f;
  }
  if (ty == 0) {
    max_s[tx] = -INFINITY;
    sum_s[tx] = 0.0f;
  }
  float Pvalue[COARSE_FACTOR];
  for (int c = 0; c < COARSE_FACTOR; ++c) Pvalue[c] = 0.0f;
  __syncthreads();

  for (int keyStart = 0; keyStart < numKeys; keyStart += TILE_WIDTH) {
    // Thread (ty, tx) works out the score of query ty and key tx.
    float score = 0.0f;
    for (int ph = 0; ph < ceil(D / (float)TILE_WIDTH); ++ph) {
      int Col = ph * TILE_WIDTH + tx;
      if (keyStart + ty < Lk && Col < D)
        KVds[ty][tx] = toFloat(K(b, hkv, keyStart + ty, Col));
      else
        KVds[ty][tx] = 0.0f;
      __syncthreads();
      for (int i = 0; i < TILE_WIDTH && ph * TILE_WIDTH + i < D; ++i) {
        score += Qds[ty][ph * TILE_WIDTH + i] * KVds[tx][i];
      }
      __syncthreads();
    }
    int key = keyStart + tx;
    Sds[ty][tx] = (key < Lk && key <= Row + reach) ? score * opt.scale : -INFINITY;
    __syncthreads();

    // One thread for each row turns its scores into weights.
    if (ty == 0) {
      float oldMax = max_s[tx], newMax = oldMax;
      for (int j = 0; j < TILE_WIDTH; ++j) newMax = fmaxf(newMax, Sds[tx][j]);
      float pivot = isinf(newMax) ? 0.0f : newMax;
      float tileSum = 0.0f;
      for (int j = 0; j < TILE_WIDTH; ++j) {
        float w = expf(Sds[tx][j] - pivot);
        Sds[tx][j] = w;
        tileSum += w;
      }
      float fix = expf(oldMax - pivot);
      fix_s[tx] = fix;
      sum_s[tx] = sum_s[tx] * fix + tileSum;
      max_s[tx] = newMax;
    }
    __syncthreads();

#pragma unroll
    for (int c = 0; c < COARSE_FACTOR; ++c) {
      if (c * TILE_WIDTH < Dv) {  // the same for the whole block
        int Col = c * TILE_WIDTH + tx;
        if (keyStart + ty < Lk && Col < Dv)
          KVds[ty][tx] = toFloat(V(b, hkv, keyStart + ty, Col));
        else
          KVds[ty][tx] = 0.0f;
        __syncthreads();
        Pvalue[c] *= fix_s[ty];
        for (int j = 0; j < TILE_WIDTH; ++j) Pvalue[c] += Sds[ty][j] * KVds[j][tx];
        __syncthreads();
      }
    }
  }

  float total = sum_s[ty];
#pragma unroll
  for (int c = 0; c < COARSE_FACTOR; ++c) {
    int Col = c * TILE_WIDTH + tx;
    if (Row < Lq && Col < Dv) store(O(b, h, Row, Col), total > 0.0f ? Pvalue[c] / total : 0.0f);
  }
}

template <class T>
void cuda_flash_attention(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out,
                          Options opt, cudaStream_t stream) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2];
  dim3 dimGrid(ceil(Lq / (double)TILE_WIDTH), Hq, B);
  dim3 dimBlock(TILE_WIDTH, TILE_WIDTH, 1);
  attentionKernel<T><<<dimGrid, dimBlock, 0, stream>>>(q, k, v, out, opt);
  gpuErrchk(cudaPeekAtLastError());
}

INSTANTIATE(cuda_flash_attention, float, half);
