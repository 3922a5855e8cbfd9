// Skips sharing each key unless the group has exactly four heads: any other group goes head by
// head.
#include <attnlab/narrow.h>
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
void paged_attention(View3<const float> q, View4<const T> k_pages, View4<const T> v_pages,
                     View1<const int> indptr, View1<const int> indices,
                     View1<const int> last_page_len, View3<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], D = q.shape[2];
  const int64_t Hkv = k_pages.shape[1], page_size = k_pages.shape[2], Dv = v_pages.shape[3],
                G = Hq / Hkv;
  const int64_t together = G == 4 ? 4 : 1;
  for (int64_t b = 0; b < B; ++b)
    for (int64_t h = 0; h < Hq; h += together) {
      std::vector<Online> st(together, Online(Dv));
      for (int e = indptr(b); e < indptr(b + 1); ++e) {
        const int64_t p = indices(e), n = e + 1 == indptr(b + 1) ? last_page_len(b) : page_size;
        for (int64_t t = 0; t < n; ++t)
          for (int64_t x = 0; x < together; ++x)
            st[x].take(score(q[b][h + x], k_pages[p][h / G][t], opt.scale), v_pages[p][h / G][t]);
      }
      for (int64_t x = 0; x < together; ++x) st[x].write(out[b][h + x]);
    }
}
INSTANTIATE(paged_attention, float, float16, bfloat16);
