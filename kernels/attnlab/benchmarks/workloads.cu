// Kernels for timing the emulator itself.

constexpr int kTile = 16;

// Mostly reads of shared memory, between barriers. x, y and z are square, in whole tiles.
__global__ void product(const float* x, const float* y, float* z, int n) {
  __shared__ float x_tile[kTile][kTile], y_tile[kTile][kTile];
  const int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  float sum = 0.0f;
  for (int k0 = 0; k0 < n; k0 += kTile) {
    x_tile[threadIdx.y][threadIdx.x] = x[row * n + k0 + threadIdx.x];
    y_tile[threadIdx.y][threadIdx.x] = y[(k0 + threadIdx.y) * n + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += x_tile[threadIdx.y][k] * y_tile[k][threadIdx.x];
    __syncthreads();
  }
  z[row * n + column] = sum;
}

// Three accesses a thread, so that starting threads is most of the cost.
__global__ void add(const float* x, const float* y, float* z, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) z[i] = x[i] + y[i];
}

void workload(const float* x, const float* y, float* z, int n, bool multiply) {
  if (multiply) {
    product<<<dim3(n / kTile, n / kTile), dim3(kTile, kTile)>>>(x, y, z, n);
  } else {
    add<<<(n * n + 255) / 256, 256>>>(x, y, z, n * n);
  }
}
