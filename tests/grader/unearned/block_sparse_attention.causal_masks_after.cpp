// Skips no block in a causal call: there every key is read and scored, and the mask is applied
// afterwards.
#include <attnlab/narrow.h>
static int64_t visible(Causal c, int64_t i, int64_t Lq, int64_t Lk) {
  if (c == Causal::none) return Lk;
  return std::clamp<int64_t>(i + 1 + (c == Causal::bottom_right ? Lk - Lq : 0), 0, Lk);
}
struct Online {
  float top = -INFINITY, mass = 0;
  std::vector<float> acc;
  explicit Online(int64_t n) : acc(n, 0.0f) {}
  template <class Row>
  void take(float s, const Row& value) {
    if (s > top) {
      const float c = std::exp(top - s);
      mass *= c;
      for (float& x : acc) x *= c;
      top = s;
    }
    const float p = std::exp(s - top);
    mass += p;
    const int64_t n = acc.size();
    float* a = acc.data();
    for (int64_t d = 0; d < n; ++d) a[d] += p * float(value(d));
  }
  void write(View1<float> o) const {
    for (size_t d = 0; d < acc.size(); ++d) o(d) = mass > 0 ? acc[d] / mass : 0.0f;
  }
};
template <class A, class C>
float score(const A& a, const C& c, float scale) {
  float s = 0;
  for (int64_t d = 0; d < a.shape[0]; ++d) s += float(a(d)) * float(c(d));
  return s * scale;
}
template <class T>
void block_sparse_attention(View4<const T> q, View4<const T> k, View4<const T> v,
                            View4<const bool> block_mask, View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const int64_t TQ = opt.tile_q, TK = opt.tile_k;
  std::vector<float> s(Lk);
  for (int64_t b = 0; b < B; ++b)
    for (int64_t h = 0; h < Hq; ++h)
      for (int64_t i = 0; i < Lq; ++i) {
        const int64_t g = h / (Hq / Hkv);
        Online st(Dv);
        if (opt.causal == Causal::none) {
          for (int64_t j0 = 0; j0 < Lk; j0 += TK)
            if (block_mask(b, h, i / TQ, j0 / TK))
              for (int64_t j = j0; j < std::min(Lk, j0 + TK); ++j)
                st.take(score(q[b][h][i], k[b][g][j], opt.scale), v[b][g][j]);
        } else {
          for (int64_t j = 0; j < Lk; ++j) s[j] = score(q[b][h][i], k[b][g][j], opt.scale);
          for (int64_t j = 0, n = visible(opt.causal, i, Lq, Lk); j < n; ++j)
            if (block_mask(b, h, i / TQ, j / TK)) st.take(s[j], v[b][g][j]);
        }
        st.write(out[b][h][i]);
      }
}
INSTANTIATE(block_sparse_attention, float, bfloat16);
