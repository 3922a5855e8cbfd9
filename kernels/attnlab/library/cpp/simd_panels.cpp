// A panel is a few vectors' worth of queries, transposed so that each query has a lane. These are
// its products, and the ways into it and out of it. Row r is kVectors vectors, from r * kVectors
// on.
#include "simd_prefetcher"

// BEGIN SOLUTION
// A register tile's sums fill three quarters of the registers, and its operands the rest.
constexpr int kVectors = vec::registers == 16 ? 2 : 4;
constexpr int kRows = vec::registers * 3 / 4 / kVectors, kRowsOfOneVector = 8;
constexpr int kPanel = kVectors * vec::width;

// The rows r0 to r0 + Rows - 1 of a b, in registers. take(r, x, sum) is given each of their
// vectors.
template <int Rows, int Vectors, class Take, class Ahead>
ATTNLAB_INLINE void multiply_tile(View2<const float> a, int64_t r0, const Vec* b, Take& take,
                                  Ahead& ahead) {
  Vec sum[Rows][Vectors] = {};
  const float* a_n = a[r0].data;
  auto prefetch = ahead.take(a.shape[1]);
#pragma GCC unroll 2
  for (int64_t n = 0; n < a.shape[1]; ++n, a_n += a.stride[1], b += kVectors) {
    prefetch.tick();
    Vec b_n[Vectors];
#pragma GCC unroll 4
    for (int x = 0; x < Vectors; ++x) b_n[x] = vec::held(b[x]);
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      const Vec a_rn = vec::broadcast(a_n[r * a.stride[0]]);
#pragma GCC unroll 4
      for (int x = 0; x < Vectors; ++x) sum[r][x] = vec::fma(a_rn, b_n[x], sum[r][x]);
    }
    // For AMD, g++ would split a lone chain of FMAs, which would then round unlike the others.
    if constexpr (Rows * Vectors == 1) sum[0][0] = vec::held(sum[0][0]);
  }
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int x = 0; x < Vectors; ++x) take(r0 + r, x, sum[r][x]);
  }
}

// All of a b, for a panel b of which the first Vectors vectors are in use.
template <int Vectors, class Take, class Ahead = NoPrefetch>
ATTNLAB_INLINE void multiply(View2<const float> a, const Vec* b, Take take, Ahead&& ahead = {}) {
  constexpr int kMost = Vectors == 1 ? kRowsOfOneVector : kRows;
  int64_t r = 0;
  // The last rows go in fours and a five: a tile of one row would be short of chains.
  for (int64_t left; (left = a.shape[0] - r) >= kMost; r += kMost) {
    if (kMost == 6 && (left == 8 || left == 9 || left == 13)) break;
    multiply_tile<kMost, Vectors>(a, r, b, take, ahead);
  }
  if (const int64_t left = a.shape[0] - r; left > 1 && left % 4 == 1) {
    multiply_tile<5, Vectors>(a, r, b, take, ahead);
    r += 5;
  }
  for (; r + 4 <= a.shape[0]; r += 4) multiply_tile<4, Vectors>(a, r, b, take, ahead);
  for (; r < a.shape[0]; ++r) multiply_tile<1, Vectors>(a, r, b, take, ahead);
}

// Gives take(c, column) the first `size` columns of `width` rows, whose elements are `step` apart.
template <class T, class Take>
void load_columns(const T* const* rows, int64_t first, int64_t size, int64_t step, Take take) {
  int64_t c = 0;
  for (; step == 1 && c + vec::width <= size; c += vec::width) {
    Vec square[vec::width];
#pragma GCC unroll 16
    for (int n = 0; n < vec::width; ++n) square[n] = vec::load(rows[n] + first + c);
    vec::transpose(square);
#pragma GCC unroll 16
    for (int n = 0; n < vec::width; ++n) take(c + n, square[n]);
  }
  for (; c < size; ++c) {
    float column[vec::width];
    for (int n = 0; n < vec::width; ++n) column[n] = rows[n][(first + c) * step];
    take(c, vec::load(column));
  }
}

// The way back, from one vector of a panel into contiguous rows, times `factor`. Gives the lanes
// that were not all finite.
template <class T>
IntVec store_columns(const Vec* panel, int64_t size, Vec factor, T* const* rows) {
  Vec nan_unless_finite = factor - factor;
  const auto column = [&](int64_t c) {
    const Vec value = panel[c * kVectors] * factor;
    nan_unless_finite = (Vec)((IntVec)nan_unless_finite | (IntVec)(value - value));
    return value;
  };
  int64_t c = 0;
  for (; c + vec::width <= size; c += vec::width) {
    Vec square[vec::width];
#pragma GCC unroll 16
    for (int n = 0; n < vec::width; ++n) square[n] = column(c + n);
    vec::transpose(square);
#pragma GCC unroll 16
    for (int n = 0; n < vec::width; ++n) vec::store(rows[n] + c, square[n]);
  }
  for (; c < size; ++c) {
    const Vec value = column(c);
    for (int n = 0; n < vec::width; ++n) rows[n][c] = T(value[n]);
  }
  return nan_unless_finite != 0.0f;
}

// Floats from one packed row to the next: an odd number of cache lines, so that a column's lines
// do not compete for the same few sets of the cache.
inline int64_t packed_pitch(int64_t size) { return ((size + 15) / 16 | 1) * 16; }

inline View2<const float> transposed(View2<const float> a) {
  return {a.data, {a.shape[1], a.shape[0]}, {a.stride[1], a.stride[0]}};
}
// END SOLUTION
