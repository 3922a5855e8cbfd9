// Step 3 of 6: the first product, from swizzled tiles. Warp w has the queries 16w to 16w + 15.
#include "mma_copy"

// A warp's 16 rows of a matrix. Entry n is the fragment of the columns 8n to 8n + 7.
template <int Columns>
using Sums = float[Columns / 8][4];

// A warp's 16 queries, as A operands. Entry s is the fragment of the columns 16s to 16s + 15.
template <int D>
using Queries = uint32_t[D / 16][4];

// Four 8 by 8 matrices, by the whole warp. Lanes 8m to 8m + 7 point to the rows of matrix m.
__device__ void load_matrices(uint32_t (&to)[4], const void* row) {
  // BEGIN SOLUTION
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(uint32_t(__cvta_generic_to_shared(row)))
               : "memory");
  // END SOLUTION
}

template <int D, class T>
__device__ void load_queries(Queries<D>& queries, const T* q_tile) {
  // BEGIN SOLUTION
  // An A operand's matrices go down first, and then across.
  const int lane = threadIdx.x % kWarp, query = threadIdx.x / kWarp * 16 + lane % 16;
#pragma unroll
  for (int s = 0; s < D / 16; ++s) {
    load_matrices(queries[s], q_tile + swizzled<D>(query, 2 * s + lane / 16));
  }
  // END SOLUTION
}

// scores += the warp's queries times the transpose of the tile's kTile keys.
template <int D, class T>
__device__ void multiply_keys(Sums<kTile>& scores, const Queries<D>& queries, const T* k_tile) {
  // BEGIN SOLUTION
  // Across first, and then down: one load gives the B operands of two sets of eight keys.
  const int lane = threadIdx.x % kWarp, key = lane % 8 + lane / 16 * 8, across = lane / 8 % 2;
#pragma unroll
  for (int s = 0; s < D / 16; ++s) {
#pragma unroll
    for (int n = 0; n < kTile / 8; n += 2) {
      uint32_t keys[4];
      load_matrices(keys, k_tile + swizzled<D>(8 * n + key, 2 * s + across));
      mma<T>(scores[n], queries[s], keys[0], keys[1]);
      mma<T>(scores[n + 1], queries[s], keys[2], keys[3]);
    }
  }
  // END SOLUTION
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
