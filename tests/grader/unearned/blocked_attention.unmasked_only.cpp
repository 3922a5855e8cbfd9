// Skips tiling whenever there is a causal mask: those calls run the naive kernel.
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
void blocked_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                       View4<float> probs, View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  for (int64_t b = 0; b < B; ++b)
    for (int64_t h = 0; h < Hq; ++h) {
      auto Q = q[b][h], K = k[b][h / (Hq / Hkv)], V = v[b][h / (Hq / Hkv)];
      auto P = probs[b][h], O = out[b][h];
      for (int64_t i = 0; i < Lq; ++i)
        for (int64_t d = 0; d < Dv; ++d) O(i, d) = 0;
      if (opt.causal != Causal::none) {
        for (int64_t i = 0; i < Lq; ++i) {
          const int64_t n = visible(opt.causal, i, Lq, Lk);
          for (int64_t j = 0; j < n; ++j) P(i, j) = score(Q[i], K[j], opt.scale);
          softmax_prefix(P[i], n);
          for (int64_t j = 0; j < n; ++j)
            for (int64_t d = 0; d < Dv; ++d) O(i, d) += P(i, j) * V(j, d);
        }
        continue;
      }
      for (int64_t i0 = 0; i0 < Lq; i0 += 32)
        for (int64_t j0 = 0; j0 < Lk; j0 += 32)
          for (int64_t i = i0; i < std::min(Lq, i0 + 32); ++i)
            for (int64_t j = j0; j < std::min(Lk, j0 + 32); ++j)
              P(i, j) = score(Q[i], K[j], opt.scale);
      for (int64_t i = 0; i < Lq; ++i) softmax_prefix(P[i], Lk);
      for (int64_t i0 = 0; i0 < Lq; i0 += 32)
        for (int64_t j0 = 0; j0 < Lk; j0 += 32)
          for (int64_t i = i0; i < std::min(Lq, i0 + 32); ++i)
            for (int64_t j = j0; j < std::min(Lk, j0 + 32); ++j) {
              const float p = P(i, j);
              for (int64_t d = 0; d < Dv; ++d) O(i, d) += p * V(j, d);
            }
    }
}
