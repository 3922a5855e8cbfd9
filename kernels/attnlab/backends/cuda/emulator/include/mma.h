// wmma, on top of mma and ldmatrix. An accumulator's elements lie in the lanes as mma's do.
#pragma once

#include "cuda_bf16.h"
#include "cuda_runtime.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

EMULATED float __float_to_tf32(float x) { return __uint_as_float(attnlab_cuda::to_tf32(x)); }

template <class T>
constexpr attnlab_cuda::Element __element =
    std::is_same_v<T, half>              ? attnlab_cuda::Element::f16
    : std::is_same_v<T, __nv_bfloat16>   ? attnlab_cuda::Element::bf16
    : std::is_same_v<T, precision::tf32> ? attnlab_cuda::Element::tf32
    : std::is_same_v<T, float>           ? attnlab_cuda::Element::f32
    : std::is_same_v<T, double>          ? attnlab_cuda::Element::f64
    : std::is_same_v<T, signed char>     ? attnlab_cuda::Element::s8
    : std::is_same_v<T, unsigned char>   ? attnlab_cuda::Element::u8
                                         : attnlab_cuda::Element::s32;

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  using element_type = T;
  using storage_element_type = std::conditional_t<std::is_same_v<T, precision::tf32>, float, T>;
  static constexpr bool __is_a = std::is_same_v<Use, matrix_a>,
                        __is_sum = std::is_same_v<Use, accumulator>;
  static constexpr int num_elements = (__is_sum ? M * N : __is_a ? M * K : N * K) / 32;
  static constexpr int num_storage_elements = num_elements;

  static_assert(
      K == 16  ? M * N == 256 && M >= 8 && N >= 8
      : K == 8 ? M == 16 && N == 16
               : K == 4 && M == 8 && N == 8,
      "wmma's shapes are 16x16x16, 32x8x16 and 8x32x16; 16x16x8 for tf32; and 8x8x4 for double");
  static_assert(__is_sum == std::is_void_v<Layout>,
                "matrix_a and matrix_b have a layout, and an accumulator has none");
  static_assert(__is_sum || (K == 16  ? sizeof(storage_element_type) <= 2
                             : K == 8 ? std::is_same_v<T, precision::tf32>
                                      : std::is_same_v<T, double>),
                "wmma has no matrix_a or matrix_b of this type at this shape");

  alignas(8) storage_element_type x[num_elements];
};

template <class Fragment, class Value>
EMULATED void fill_fragment(Fragment& fragment, Value value) {
  for (auto& x : fragment.x) x = value;
}

// A line is a row of a or a column of b. Each register holds part of a block of 8 lines.
template <class Use, int M, int N, int K, class T, class Layout>
EMULATED void load_matrix_sync(
    fragment<Use, M, N, K, T, Layout>& fragment,
    const typename wmma::fragment<Use, M, N, K, T, Layout>::storage_element_type* from,
    unsigned pitch) {
  using Fragment = std::decay_t<decltype(fragment)>;
  static_assert(!Fragment::__is_sum, "an accumulator's load takes mem_row_major or mem_col_major");
  constexpr int bytes = sizeof *from, each = bytes < 4 ? 4 / bytes : 1,
                registers = Fragment::num_elements / each;
  constexpr int down = Fragment::__is_a && M > 8 ? 2 : 1, in_a_tile = down * K / (4 * each);
  constexpr bool is_along_k = Fragment::__is_a == std::is_same_v<Layout, row_major>;
  const auto first_line = [](int r) { return (r / in_a_tile * down + r % down) * 8; };
  const auto first_k = [](int r) { return r % in_a_tile / down * 4 * each; };
  const int lane = attnlab_cuda::lane_id();
  __syncwarp();
  if (bytes == 2 && __isShared(from)) {
    constexpr int at_once = registers < 4 ? registers : 4;
    for (int first = 0; first < registers; first += at_once) {
      const int r = first + lane / 8 % at_once, line = first_line(r), k = first_k(r);
      const auto* row =
          from + (is_along_k ? (line + lane % 8) * pitch + k : (k + lane % 8) * pitch + line);
      const auto loaded =
          attnlab_cuda_ptx_ldmatrix(__cvta_generic_to_shared(row), at_once, !is_along_k);
      __builtin_memcpy((void*)&fragment.x[first * each], &loaded, 4 * at_once);
    }
    return;
  }
  for (int r = 0; r < registers; ++r) {
    const size_t line = first_line(r) + lane / 4, k = first_k(r) + lane % 4 * each;
    if (is_along_k) {
      const auto word = attnlab_cuda::Vector<char, bytes * each>::load(from + line * pitch + k);
      __builtin_memcpy((void*)&fragment.x[r * each], &word, sizeof word);
    } else {
      for (int i = 0; i < each; ++i) fragment.x[r * each + i] = from[(k + i) * pitch + line];
    }
  }
  __syncwarp();
}

// Calls visit(n, offset, step) for the elements n and n + 1, which lie side by side in a row.
template <int M, int N, class Visit>
EMULATED void __each_pair(unsigned pitch, layout_t layout, Visit visit) {
  constexpr int down = M > 8 ? 2 : 1, across = N / 8;
  const int lane = attnlab_cuda::lane_id();
  __syncwarp();
  for (int pair = 0; pair < M * N / 64; ++pair) {
    const size_t row = (pair / down / across * down + pair % down) * 8 + lane / 4;
    const size_t column = pair / down % across * 8 + lane % 4 * 2;
    layout == mem_row_major ? visit(2 * pair, row * pitch + column, 1)
                            : visit(2 * pair, column * pitch + row, pitch);
  }
  __syncwarp();
}

template <int M, int N, int K, class T>
EMULATED void load_matrix_sync(fragment<accumulator, M, N, K, T>& sums, const T* from,
                               unsigned pitch, layout_t layout) {
  __each_pair<M, N>(pitch, layout, [&](int n, size_t offset, size_t step) {
    if (step != 1) return void((sums.x[n] = from[offset], sums.x[n + 1] = from[offset + step]));
    const auto pair = attnlab_cuda::Vector<T, 2>::load(from + offset);
    sums.x[n] = pair.at[0], sums.x[n + 1] = pair.at[1];
  });
}

template <int M, int N, int K, class T>
EMULATED void store_matrix_sync(T* to, const fragment<accumulator, M, N, K, T>& sums,
                                unsigned pitch, layout_t layout) {
  __each_pair<M, N>(pitch, layout, [&](int n, size_t offset, size_t step) {
    if (step != 1) return void((to[offset] = sums.x[n], to[offset + step] = sums.x[n + 1]));
    attnlab_cuda::Vector<T, 2>{{sums.x[n], sums.x[n + 1]}}.store(to + offset);
  });
}

template <int M, int N, int K, class D, class T, class LayoutA, class LayoutB, class C>
EMULATED void mma_sync(fragment<accumulator, M, N, K, D>& d,
                       const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                       const fragment<matrix_b, M, N, K, T, LayoutB>& b,
                       const fragment<accumulator, M, N, K, C>& c, bool = false) {
  constexpr int rows = M > 8 ? 16 : 8, in_a = rows * K / 32, in_b = 8 * K / 32,
                in_c = rows * 8 / 32;
  for (int tile = 0; tile < M / rows * (N / 8); ++tile) {
    uint32_t as[4] = {}, bs[2] = {};
    D sums[16 / sizeof(D)] = {};
    float words[4];
    __builtin_memcpy(as, &a.x[tile / (N / 8) * in_a], in_a * sizeof a.x[0]);
    __builtin_memcpy(bs, &b.x[tile % (N / 8) * in_b], in_b * sizeof b.x[0]);
    for (int i = 0; i < in_c; ++i) sums[i] = c.x[tile * in_c + i];
    __builtin_memcpy(words, sums, sizeof words);
    const auto result =
        attnlab_cuda_ptx_mma({__element<T>, __element<T>, __element<D>, rows, K}, as[0], as[1],
                             as[2], as[3], bs[0], bs[1], words[0], words[1], words[2], words[3]);
    __builtin_memcpy((void*)&d.x[tile * in_c], &result, in_c * sizeof(D));
  }
}

}  // namespace nvcuda::wmma
