// block_sparse_attention, on simd_prefill's panels. Blocks are opt.tile_q by opt.tile_k.
//   q [B, Hq, Lq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Lq, Dv]
//   block_mask [B, Hq, ceil(Lq / tile_q), ceil(Lk / tile_k)]. The rows of out are contiguous.
#include "simd_prefill"

template <class T>
void simd_block_sparse(View4<const T> q, View4<const T> k, View4<const T> v,
                       View4<const bool> block_mask, View4<T> out, Options opt) {
  // BEGIN SOLUTION
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], rows = block_mask.shape[2];
  // A task's queries must all have the same active keys. So it lies within one block of queries,
  // and takes a group's heads together only if they share their mask.
  const int64_t shared = Hq / k.shape[1], heads = block_mask.stride[1] ? 1 : shared;
  const int64_t queries = heads * std::min(opt.tile_q, Lq), most = kTaskPanels * kPanel;
  if (queries == 0) return;
  const Scratch scratch(omp_get_max_threads(), std::min<int64_t>(queries / kPanel + 1, kTaskPanels),
                        q.shape[3], v.shape[3]);

#pragma omp parallel for collapse(4) schedule(dynamic)
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h = 0; h < Hq; h += heads) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t n = 0; n < queries; n += most) {
          const auto own = [&](auto all) { return some_heads(all, b, h, heads); };
          const Group<T> group = {own(q), k[b][h / shared],     v[b][h / shared], {}, own(out), {},
                                  opt,    block_mask[b][h][row]};
          const int64_t first = row * queries + n;
          const int64_t end = std::min({first + most, (row + 1) * queries, heads * Lq});
          if (first < end) attend(group, first, end, scratch);
        }
      }
    }
  }
  // END SOLUTION
}
