// Skips splitting the keys for any group of query heads: only a lone head is split, and a group
// runs on one thread.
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
  void join(const Online& o) {
    if (o.mass == 0) return;
    const float m = std::max(top, o.top), a = std::exp(top - m), b = std::exp(o.top - m);
    for (size_t d = 0; d < acc.size(); ++d) acc[d] = a * acc[d] + b * o.acc[d];
    mass = a * mass + b * o.mass;
    top = m;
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
void decode_attention(View3<const float> q, View4<const T> k, View4<const T> v, View3<float> out,
                      View2<float> lse, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3],
                G = Hq / Hkv;
  for (int64_t b = 0; b < B; ++b)
    for (int64_t g = 0; g < Hkv; ++g) {
      std::vector<Online> st(G, Online(Dv));
      if (G == 1) {
        const int parts = omp_get_max_threads();
        std::vector<Online> part(parts, Online(Dv));
#pragma omp parallel for
        for (int p = 0; p < parts; ++p)
          for (int64_t j = Lk * p / parts; j < Lk * (p + 1) / parts; ++j)
            part[p].take(score(q[b][g], k[b][g][j], opt.scale), v[b][g][j]);
        for (auto& p : part) st[0].join(p);
      } else {
        for (int64_t j = 0; j < Lk; ++j)
          for (int64_t x = 0; x < G; ++x)
            st[x].take(score(q[b][g * G + x], k[b][g][j], opt.scale), v[b][g][j]);
      }
      for (int64_t x = 0; x < G; ++x) {
        st[x].write(out[b][g * G + x]);
        lse(b, g * G + x) = st[x].top + std::log(st[x].mass);
      }
    }
}
INSTANTIATE(decode_attention, float, float16, bfloat16);
