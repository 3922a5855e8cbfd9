// paged_attention, on simd_decode's loops. A sequence may have no page.
//   q [B, Hq, D]   k_pages [P, Hkv, page, D]   v_pages [P, Hkv, page, Dv]   out [B, Hq, Dv]
//   lse [B, Hq], or no data. `table` has been checked, and holds indptr, last_page_len and indices.
#include "simd_decode"

template <class T>
void simd_paged(View3<const float> q, View4<const T> k_pages, View4<const T> v_pages,
                const int64_t* table, View3<float> out, View2<float> lse, Options opt) {
  // BEGIN SOLUTION
  const int64_t group = q.shape[1] / k_pages.shape[1], page_size = k_pages.shape[2];
  const int64_t *indptr = table, *last_page_len = table + q.shape[0] + 1;
  const int64_t* indices = last_page_len + q.shape[0];
  std::vector<int64_t> lengths(q.shape[0]);
  for (int64_t b = 0; b < q.shape[0]; ++b) {
    const int64_t pages = indptr[b + 1] - indptr[b];
    lengths[b] = pages ? (pages - 1) * page_size + last_page_len[b] : 0;
  }
  const auto fill = [&](int64_t b, int64_t h0, int64_t j0, int64_t j_end, Tile<T>& tile) {
    for (int64_t j = j0; j < j_end;) {
      const int64_t page = indices[indptr[b] + j / page_size];
      const View2<const T> keys = k_pages[page][h0 / group], values = v_pages[page][h0 / group];
      for (int64_t slot = j % page_size; slot < page_size && j < j_end; ++slot, ++j) {
        tile.add(keys[slot].data, values[slot].data);
      }
    }
  };
  decode_in_parts(q, k_pages, v_pages, lengths, group, /*interleaved=*/true, opt.scale, fill, out,
                  lse);
  // END SOLUTION
}
