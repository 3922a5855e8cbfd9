// y = x w^T + bias, for a few rows of x: a linear layer as decoding uses it.
//   x [M, K]   w [N, K], or [K, N] if `transposed`   bias [N], or null   y [M, N], all contiguous
// Each weight is used M times, so this too is bound by the bandwidth.
#include <attnlab/narrow.h>

// Rows of w at a time, so that there are enough sums in flight.
template <int Rows, class T>
void dot_rows(const float* x, const T* w, int64_t K, float* y) {
  const int64_t whole = K / vec::width * vec::width;
  Vec sums[Rows] = {};
  for (int64_t k = 0; k < whole; k += vec::width) {
    __builtin_prefetch(w + Rows * (K + k));  // the next rows, in the order in which they lie
    if (Rows * vec::width * sizeof(T) > 64) __builtin_prefetch(w + Rows * (K + k + vec::width / 2));
    const Vec x_k = vec::load(x + k);
    for (int r = 0; r < Rows; ++r) sums[r] = vec::fma(x_k, vec::load(w + r * K + k), sums[r]);
  }
  for (int r = 0; r < Rows; ++r) {
    y[r] = vec::sum(sums[r]);
    for (int64_t k = whole; k < K; ++k) y[r] += x[k] * w[r * K + k];
  }
}

// Each thread streams its own rows of w into sums of its own.
template <class T>
void add_rows(const float* x, const T* w, const float* bias, float* y, int64_t M, int64_t N,
              int64_t K) {
  const int64_t parts = omp_get_max_threads(), pitch = M * N + 1024;
  std::vector<float> sums(parts * pitch);
#pragma omp parallel for
  for (int64_t p = 0; p < parts; ++p) {
    for (int64_t k = K * p / parts; k < K * (p + 1) / parts; ++k) {
      for (int64_t m = 0; m < M; ++m) {
        float* __restrict sum = &sums[p * pitch + m * N];
        const float x_mk = x[m * K + k];
        for (int64_t n = 0; n < N; ++n) sum[n] += x_mk * w[k * N + n];
      }
    }
  }
  for (int64_t m = 0; m < M; ++m) {
    for (int64_t n = 0; n < N; ++n) {
      y[m * N + n] = bias ? bias[n] : 0.0f;
      for (int64_t p = 0; p < parts; ++p) y[m * N + n] += sums[p * pitch + m * N + n];
    }
  }
}

template <class T>
void matvec(const float* x, const T* w, const float* bias, float* y, int64_t M, int64_t N,
            int64_t K, bool transposed) {
  if (transposed) return add_rows(x, w, bias, y, M, N, K);
#pragma omp parallel for schedule(static)
  for (int64_t n0 = 0; n0 < N; n0 += 4) {
    const int64_t n_end = std::min(n0 + 4, N);
    for (int64_t m = 0; m < M; ++m) {
      if (n_end - n0 == 4) {
        dot_rows<4>(x + m * K, w + n0 * K, K, y + m * N + n0);
      } else {
        for (int64_t n = n0; n < n_end; ++n) dot_rows<1>(x + m * K, w + n * K, K, y + m * N + n);
      }
      for (int64_t n = n0; bias && n < n_end; ++n) y[m * N + n] += bias[n];
    }
  }
}
INSTANTIATE(matvec, float, bfloat16);
