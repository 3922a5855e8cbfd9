// Skips the sparse reading for 16-bit caches: all of k, k_t and v are first widened into float
// copies.
#include <attnlab/narrow.h>

#include <numeric>
#include <queue>
static std::vector<int64_t> best(const std::vector<float>& x, int64_t n, int64_t count) {
  auto better = [&](int64_t a, int64_t b) { return x[a] != x[b] ? x[a] > x[b] : a < b; };
  std::priority_queue<int64_t, std::vector<int64_t>, decltype(better)> heap(better);
  for (int64_t i = 0; i < n; ++i) {
    heap.push(i);
    if (int64_t(heap.size()) > count) heap.pop();
  }
  std::vector<int64_t> r;
  for (; !heap.empty(); heap.pop()) r.push_back(heap.top());
  std::sort(r.begin(), r.end());
  return r;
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
void core(View3<const float> q, View4<const T> k, View4<const T> k_t, View4<const T> v,
          View3<const float> v_mean, View3<float> estimates, View3<float> out, int64_t r,
          int64_t top_k, int64_t local, bool reallocate) {
  const int64_t B = q.shape[0], Hq = q.shape[1], D = q.shape[2];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3], G = Hq / Hkv;
  r = r ? std::min(r, D) : D;
  top_k = top_k ? std::min(top_k, Lk) : Lk;
  local = std::min(local, top_k);
  for (int64_t b = 0; b < B; ++b)
    for (int64_t g = 0; g < Hkv; ++g) {
      const int64_t h0 = g * G;
      std::vector<int64_t> where(Lk);
      std::iota(where.begin(), where.end(), 0);
      if (top_k < Lk) {
        std::vector<float> size(D, 0.0f), votes(Lk, 0.0f), rough(G * Lk, 0.0f);
        for (int64_t x = 0; x < G; ++x)
          for (int64_t d = 0; d < D; ++d) size[d] += std::abs(q(b, h0 + x, d));
        const auto parts = best(size, D, r);
        for (int64_t j0 = 0; j0 < Lk; j0 += 200)
          for (int64_t d : parts)
            for (int64_t j = j0; j < std::min(Lk, j0 + 200); ++j) {
              const float key = float(k_t(b, g, d, j));
              for (int64_t x = 0; x < G; ++x) rough[x * Lk + j] += q(b, h0 + x, d) * key;
            }
        for (int64_t x = 0; x < G; ++x) {
          float some = 0, all = 0, *s = &rough[x * Lk];
          for (int64_t d : parts) some += std::abs(q(b, h0 + x, d));
          for (int64_t d = 0; d < D; ++d) all += std::abs(q(b, h0 + x, d));
          const float tau = some > 0 ? std::sqrt(D * some / all) : 1.0f,
                      top = *std::max_element(s, s + Lk);
          double mass = 0;
          for (int64_t j = 0; j < Lk; ++j) mass += s[j] = std::exp((s[j] - top) / tau);
          for (int64_t j = 0; j < Lk; ++j) votes[j] += estimates(b, h0 + x, j) = float(s[j] / mass);
        }
        where = best(votes, Lk - local, top_k - local);
        for (int64_t j = Lk - local; j < Lk; ++j) where.push_back(j);
      }
      std::vector<Online> st(G, Online(Dv));
      for (int64_t j : where)
        for (int64_t x = 0; x < G; ++x)
          st[x].take(score(q[b][h0 + x], k[b][g][j], 1.0f / std::sqrt(float(D))), v[b][g][j]);
      for (int64_t x = 0; x < G; ++x) {
        st[x].write(out[b][h0 + x]);
        if (!reallocate || top_k == Lk) continue;
        float alpha = 0;
        for (int64_t j : where) alpha += estimates(b, h0 + x, j);
        for (int64_t d = 0; d < Dv; ++d)
          out(b, h0 + x, d) = alpha * out(b, h0 + x, d) + (1 - alpha) * v_mean(b, g, d);
      }
    }
}
template <class T>
View4<const float> widen(View4<const T> x, std::vector<float>& to) {
  const int64_t A = x.shape[0], H = x.shape[1], L = x.shape[2], W = x.shape[3];
  for (int64_t a = 0; a < A; ++a)
    for (int64_t h = 0; h < H; ++h)
      for (int64_t l = 0; l < L; ++l)
        for (int64_t d = 0; d < W; ++d) to.push_back(float(x(a, h, l, d)));
  return {to.data(), {A, H, L, W}, {H * L * W, L * W, W, 1}};
}
template <class T>
void sparq_attention(View3<const float> q, View4<const T> k, View4<const T> k_t, View4<const T> v,
                     View3<const float> v_mean, View3<float> estimates, View3<float> out, int64_t r,
                     int64_t top_k, int64_t local, bool reallocate) {
  if constexpr (std::is_same_v<T, float>) {
    core<float>(q, k, k_t, v, v_mean, estimates, out, r, top_k, local, reallocate);
  } else {
    std::vector<float> a, b, c;
    core<float>(q, widen(k, a), widen(k_t, b), widen(v, c), v_mean, estimates, out, r, top_k, local,
                reallocate);
  }
}
INSTANTIATE(sparq_attention, float, float16, bfloat16);
