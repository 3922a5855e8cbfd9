// c += a b by wmma, in each shape, type and layout, from global and from shared memory.
#include <cuda_bf16.h>
#include <mma.h>

#include <type_traits>

#include "check.cuh"

using namespace nvcuda::wmma;

constexpr int kPitch = 32, kSize = kPitch * kPitch;

template <int M, int N, int K, class Use, class LayoutA, class LayoutB, class T, class Sum>
__global__ void product(const T* a, const T* b, Sum* c, layout_t layout, bool is_staged) {
  __shared__ __align__(32) T staged[2][kSize];
  for (int i = threadIdx.x; i < kSize; i += 32) staged[0][i] = a[i], staged[1][i] = b[i];
  __syncwarp();
  fragment<matrix_a, M, N, K, Use, LayoutA> left;
  fragment<matrix_b, M, N, K, Use, LayoutB> right;
  fragment<accumulator, M, N, K, Sum> sums;
  load_matrix_sync(left, is_staged ? staged[0] : a, kPitch);
  load_matrix_sync(right, is_staged ? staged[1] : b, kPitch);
  load_matrix_sync(sums, c, kPitch, layout);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(c, sums, kPitch, layout);
}

int at(bool by_rows, int row, int column) {
  return by_rows ? row * kPitch + column : column * kPitch + row;
}

template <int M, int N, int K, class T, class Sum, class LayoutA, class LayoutB, class Use = T>
int wrong_sums() {
  constexpr bool a_by_rows = std::is_same_v<LayoutA, row_major>,
                 b_by_rows = std::is_same_v<LayoutB, row_major>;
  const auto small = [](int i) { return roundf(4 * noise(i * i)); };  // exact in every type
  T a[kSize], b[kSize];
  Sum c[kSize], got[kSize];
  for (int i = 0; i < kSize; ++i)
    a[i] = T(small(i)), b[i] = T(small(i + kSize)), c[i] = Sum(small(i + 5));
  int wrong = 0;
  for (const bool both : {false, true}) {  // staged, and with c by rows
    Buffer<T> on_a(a, kSize), on_b(b, kSize);
    Buffer<Sum> on_c(c, kSize);
    product<M, N, K, Use, LayoutA, LayoutB>
        <<<1, 32>>>(on_a.get(), on_b.get(), on_c.get(), both ? mem_row_major : mem_col_major, both);
    on_c.read(got);
    for (int i = 0; i < M; ++i) {
      for (int j = 0; j < N; ++j) {
        float want = c[at(both, i, j)];
        for (int k = 0; k < K; ++k)
          want += float(a[at(a_by_rows, i, k)]) * float(b[at(b_by_rows, k, j)]);
        wrong += float(got[at(both, i, j)]) != want;
      }
    }
  }
  return wrong;
}

int main() {
  return verdict(wrong_sums<16, 16, 16, half, float, row_major, col_major>() +
                 wrong_sums<16, 16, 16, half, half, col_major, row_major>() +
                 wrong_sums<32, 8, 16, __nv_bfloat16, float, col_major, col_major>() +
                 wrong_sums<8, 32, 16, half, float, row_major, row_major>() +
                 wrong_sums<16, 16, 16, signed char, int, row_major, row_major>() +
                 wrong_sums<16, 16, 8, float, float, col_major, col_major, precision::tf32>() +
                 wrong_sums<8, 8, 4, double, double, row_major, col_major>());
}
