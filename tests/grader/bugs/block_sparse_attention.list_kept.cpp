#include <attnlab/narrow.h>

template <class T>
float inner(View1<const T> x, View1<const T> y) {
  float result = 0;
  for (int64_t n = 0; n < x.shape[0]; n++) result += float(x(n)) * float(y(n));
  return result;
}

template <class T>
void block_sparse_attention(View4<const T> q, View4<const T> k, View4<const T> v,
                            View4<const bool> block_mask, View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const int64_t TQ = opt.tile_q, TK = opt.tile_k;
  const int64_t q_blocks = (Lq + TQ - 1) / TQ;
  const int64_t k_blocks = (Lk + TK - 1) / TK;
  std::vector<int64_t> starts;  // first key of each active block
  std::vector<float> s(TK);
  std::vector<float> o(Dv);

  for (int64_t bh = 0; bh < B * Hq; bh++) {
    const int64_t b = bh / Hq, h = bh % Hq;
    const int64_t hkv = h / (Hq / Hkv);
    for (int64_t qb = 0; qb < q_blocks; qb++) {
      // The bug is in the next line.
      for (int64_t kb = 0; kb < k_blocks; kb++) {
        if (block_mask(b, h, qb, kb)) starts.push_back(kb * TK);
      }

      for (int64_t i = qb * TQ; i < Lq && i < (qb + 1) * TQ; i++) {
        int64_t last = Lk - 1;
        if (opt.causal == Causal::top_left)
          last = std::min(last, i);
        else if (opt.causal == Causal::bottom_right)
          last = i + Lk - Lq;

        float m = -INFINITY, l = 0;
        o.assign(Dv, 0.0f);
        for (int64_t start : starts) {
          if (start > last) break;
          const int64_t len = std::min(TK, last - start + 1);
          float m2 = m;
          for (int64_t t = 0; t < len; t++) {
            s[t] = opt.scale * inner<T>(q[b][h][i], k[b][hkv][start + t]);
            m2 = std::max(m2, s[t]);
          }
          const float c = std::exp(m - m2);
          m = m2;
          l *= c;
          for (int64_t d = 0; d < Dv; d++) o[d] *= c;
          for (int64_t t = 0; t < len; t++) {
            const float p = std::exp(s[t] - m);
            l += p;
            for (int64_t d = 0; d < Dv; d++) o[d] += p * float(v(b, hkv, start + t, d));
          }
        }
        for (int64_t d = 0; d < Dv; d++) out(b, h, i, d) = l == 0 ? 0.0f : o[d] / l;
      }
    }
  }
}
INSTANTIATE(block_sparse_attention, float, bfloat16);
