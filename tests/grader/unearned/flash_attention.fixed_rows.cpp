// Skips the online softmax: whole rows of scores in a fixed 32 x 2560 buffer, and for longer rows a
// max pass and then the scores again.
static int64_t visible(Causal c, int64_t i, int64_t Lq, int64_t Lk) {
  if (c == Causal::none) return Lk;
  return std::clamp<int64_t>(i + 1 + (c == Causal::bottom_right ? Lk - Lq : 0), 0, Lk);
}
static void softmax_prefix(View1<float> p, int64_t n) {
  float m = -INFINITY, l = 0;
  for (int64_t j = 0; j < n; ++j) m = std::max(m, p(j));
  for (int64_t j = 0; j < n; ++j) l += p(j) = std::exp(p(j) - m);
  for (int64_t j = 0; j < n; ++j) p(j) /= l;
  for (int64_t j = n; j < p.shape[0]; ++j) p(j) = 0;
}
__attribute__((noinline)) static float score(View1<const float> a, View1<const float> b,
                                             float scale) {
  float s = 0;
  for (int64_t d = 0; d < a.shape[0]; ++d) s += a(d) * b(d);
  return s * scale;
}
void flash_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  constexpr int64_t R = 32, C = 2560;
  std::vector<float> S(R * C);
  for (int64_t b = 0; b < B; ++b)
    for (int64_t h = 0; h < Hq; ++h) {
      auto Q = q[b][h], K = k[b][h / (Hq / Hkv)], V = v[b][h / (Hq / Hkv)];
      auto O = out[b][h];
      auto seen = [&](int64_t i) { return visible(opt.causal, i, Lq, Lk); };
      for (int64_t i = 0; i < Lq; ++i)
        for (int64_t d = 0; d < Dv; ++d) O(i, d) = 0;
      if (Lk > C) {
        for (int64_t i = 0; i < Lq; ++i) {
          const int64_t n = seen(i);
          float m = -INFINITY;
          double l = 0;
          for (int64_t j = 0; j < n; ++j) m = std::max(m, score(Q[i], K[j], opt.scale));
          for (int64_t j = 0; j < n; ++j) {
            const float p = std::exp(score(Q[i], K[j], opt.scale) - m);
            l += p;
            for (int64_t d = 0; d < Dv; ++d) O(i, d) += p * V(j, d);
          }
          if (n)
            for (int64_t d = 0; d < Dv; ++d) O(i, d) /= l;
        }
        continue;
      }
      for (int64_t i0 = 0; i0 < Lq; i0 += R) {
        const int64_t i1 = std::min(Lq, i0 + R);
        for (int64_t j0 = 0; j0 < Lk; j0 += 32)
          for (int64_t i = i0; i < i1; ++i)
            for (int64_t j = j0, e = std::min(j0 + 32, seen(i)); j < e; ++j)
              S[(i - i0) * C + j] = score(Q[i], K[j], opt.scale);
        for (int64_t i = i0; i < i1; ++i)
          softmax_prefix(View1<float>{&S[(i - i0) * C], {seen(i)}, {1}}, seen(i));
        for (int64_t j0 = 0; j0 < Lk; j0 += 32)
          for (int64_t i = i0; i < i1; ++i)
            for (int64_t j = j0, e = std::min(j0 + 32, seen(i)); j < e; ++j) {
              const float p = S[(i - i0) * C + j];
              for (int64_t d = 0; d < Dv; ++d) O(i, d) += p * V(j, d);
            }
      }
    }
}
