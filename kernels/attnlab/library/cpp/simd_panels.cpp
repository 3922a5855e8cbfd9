// A panel is a few vectors' worth of queries, transposed so that each query has a lane. These are
// its products, and the ways into it and out of it.
#include <attnlab/narrow.h>

// BEGIN SOLUTION
// A register tile's sums fill three quarters of the registers, and its operands the rest.
constexpr int kVectors = vec::registers == 16 ? 2 : 4;
constexpr int kRows = vec::registers * 3 / 4 / kVectors;
constexpr int kPanel = kVectors * vec::width;

// Row `row` of a panel is kVectors vectors, from panel + row * kVectors on.
inline float& lane(Vec* panel, int64_t row, int n) {
  return reinterpret_cast<float*>(panel + row * kVectors)[n];
}

// The rows r0 to r0 + Rows - 1 of a b, in registers. take(r, x, sum) is given each of their
// vectors.
template <int Rows, int Vectors, class Take>
ATTNLAB_INLINE void multiply_tile(View2<const float> a, int64_t r0, const Vec* b, Take& take) {
  Vec sum[Rows][Vectors] = {};
  const float* a_n = a[r0].data;
#pragma GCC unroll 2
  for (int64_t n = 0; n < a.shape[1]; ++n, a_n += a.stride[1], b += kVectors) {
    Vec b_n[Vectors];
#pragma GCC unroll 4
    for (int x = 0; x < Vectors; ++x) b_n[x] = vec::held(b[x]);
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      const Vec a_rn = vec::broadcast(a_n[r * a.stride[0]]);
#pragma GCC unroll 4
      for (int x = 0; x < Vectors; ++x) sum[r][x] = vec::fma(a_rn, b_n[x], sum[r][x]);
    }
  }
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int x = 0; x < Vectors; ++x) take(r0 + r, x, sum[r][x]);
  }
}

// All of a b, for a panel b of which the first Vectors vectors are in use.
template <int Vectors, class Take>
ATTNLAB_INLINE void multiply(View2<const float> a, const Vec* b, Take take) {
  constexpr int kMost = Vectors == 1 ? 8 : kRows;
  int64_t r = 0;
  // The last rows go in fours and a five: a tile of one row would be short of chains.
  for (int64_t left; (left = a.shape[0] - r) >= kMost; r += kMost) {
    if (kMost == 6 && (left == 8 || left == 9 || left == 13)) break;
    multiply_tile<kMost, Vectors>(a, r, b, take);
  }
  if (const int64_t left = a.shape[0] - r; left > 1 && left % 4 == 1) {
    multiply_tile<5, Vectors>(a, r, b, take);
    r += 5;
  }
  for (; r + 4 <= a.shape[0]; r += 4) multiply_tile<4, Vectors>(a, r, b, take);
  for (; r < a.shape[0]; ++r) multiply_tile<1, Vectors>(a, r, b, take);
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

// The way back, from one vector of a panel into contiguous rows.
template <class T>
void store_columns(const Vec* panel, int64_t size, T* const* rows) {
  int64_t c = 0;
  for (; c + vec::width <= size; c += vec::width) {
    Vec square[vec::width];
#pragma GCC unroll 16
    for (int n = 0; n < vec::width; ++n) square[n] = panel[(c + n) * kVectors];
    vec::transpose(square);
#pragma GCC unroll 16
    for (int n = 0; n < vec::width; ++n) vec::store(rows[n] + c, square[n]);
  }
  for (; c < size; ++c) {
    for (int n = 0; n < vec::width; ++n) rows[n][c] = T(panel[c * kVectors][n]);
  }
}

// Floats from one packed row to the next: an odd number of cache lines, so that a column's lines
// do not compete for the same few sets of the cache.
inline int64_t packed_pitch(int64_t size) { return ((size + 15) / 16 | 1) * 16; }

// Copies `count` rows from `first` on into `to`, as floats.
template <class T>
View2<const float> packed(View2<const T> all, int64_t first, int64_t count, float* to) {
  const int64_t size = all.shape[1], pitch = packed_pitch(size);
  const int64_t whole = all.stride[1] == 1 ? size / vec::width * vec::width : 0;
  for (int64_t j = 0; j < count; ++j) {
    const T* row = all[first + j].data;
    for (int64_t d = 0; d < whole; d += vec::width) {
      vec::store(to + j * pitch + d, vec::load(row + d));
    }
    for (int64_t d = whole; d < size; ++d) to[j * pitch + d] = row[d * all.stride[1]];
  }
  return {to, {count, size}, {pitch, 1}};
}
// END SOLUTION
