// SKIPPED: the online softmax. Plain exp(score) in double with no maximum or correction; a row that
// overflows is redone in two passes.
static inline int64_t visible(Causal c, int64_t i, int64_t Lq, int64_t Lk) {
  if (c == Causal::none) return Lk;
  const int64_t n = i + 1 + (c == Causal::bottom_right ? Lk - Lq : 0);
  return n < 0 ? 0 : n > Lk ? Lk : n;
}

void flash_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  std::vector<double> acc(32 * Dv), sum(32);
  for (int64_t b = 0; b < B; ++b)
    for (int64_t h = 0; h < Hq; ++h) {
      auto Q = q[b][h], K = k[b][h / (Hq / Hkv)], V = v[b][h / (Hq / Hkv)];
      auto O = out[b][h];
      auto seen = [&](int64_t i) { return visible(opt.causal, i, Lq, Lk); };
      auto score = [&](int64_t i, int64_t j) {
        float s = 0;
        for (int64_t d = 0; d < D; ++d) s += Q(i, d) * K(j, d);
        return s * opt.scale;
      };
      for (int64_t i0 = 0; i0 < Lq; i0 += 32) {
        const int64_t i1 = std::min(Lq, i0 + 32);
        std::fill(acc.begin(), acc.end(), 0.0);
        std::fill(sum.begin(), sum.end(), 0.0);
        for (int64_t j = 0; j < seen(i1 - 1); ++j)
          for (int64_t i = i0; i < i1; ++i) {
            if (j >= seen(i)) continue;
            const double p = std::exp(double(score(i, j)));
            sum[i - i0] += p;
            for (int64_t d = 0; d < Dv; ++d) acc[(i - i0) * Dv + d] += p * V(j, d);
          }
        for (int64_t i = i0; i < i1; ++i) {
          if (sum[i - i0] > 1e-250 && sum[i - i0] < 1e250) {
            for (int64_t d = 0; d < Dv; ++d) O(i, d) = float(acc[(i - i0) * Dv + d] / sum[i - i0]);
            continue;
          }
          float m = -INFINITY, l = 0;
          for (int64_t j = 0; j < seen(i); ++j) m = std::max(m, score(i, j));
          for (int64_t d = 0; d < Dv; ++d) O(i, d) = 0;
          for (int64_t j = 0; j < seen(i); ++j) {
            const float p = std::exp(score(i, j) - m);
            l += p;
            for (int64_t d = 0; d < Dv; ++d) O(i, d) += p * V(j, d);
          }
          if (l > 0)
            for (int64_t d = 0; d < Dv; ++d) O(i, d) /= l;
        }
      }
    }
}
