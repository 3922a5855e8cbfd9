// Correction has the wrong sign.
// FlashAttention-2, algorithm 1
void flash_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const int Br = opt.tile_q, Bc = opt.tile_k;
  const int shift = opt.causal == Causal::bottom_right ? Lk - Lq : 0;
  std::vector<float> S(Br * Bc), O(Br * Dv), m(Br), l(Br);
  for (int b = 0; b < B; b++)
    for (int h = 0; h < Hq; h++) {
      const int g = h / (Hq / Hkv);
      for (int i0 = 0; i0 < Lq; i0 += Br) {
        const int rows = std::min(Br, Lq - i0);
        std::fill(O.begin(), O.end(), 0.f);
        std::fill(m.begin(), m.end(), -INFINITY);
        std::fill(l.begin(), l.end(), 0.f);
        for (int j0 = 0; j0 < Lk; j0 += Bc) {
          const int cols = std::min(Bc, Lk - j0);
          for (int r = 0; r < rows; r++)
            for (int c = 0; c < cols; c++) {
              float s = 0;
              for (int d = 0; d < D; d++) s += q(b, h, i0 + r, d) * k(b, g, j0 + c, d);
              bool masked = opt.causal != Causal::none && j0 + c > i0 + r + shift;
              S[r * Bc + c] = masked ? -INFINITY : s * opt.scale;
            }
          for (int r = 0; r < rows; r++) {
            float m_new = m[r];
            for (int c = 0; c < cols; c++) m_new = std::max(m_new, S[r * Bc + c]);
            if (m_new == -INFINITY) continue;
            // The bug is in the next line.
            float alpha = expf(m_new - m[r]);
            l[r] *= alpha;
            for (int d = 0; d < Dv; d++) O[r * Dv + d] *= alpha;
            for (int c = 0; c < cols; c++) {
              float p = expf(S[r * Bc + c] - m_new);
              l[r] += p;
              for (int d = 0; d < Dv; d++) O[r * Dv + d] += p * v(b, g, j0 + c, d);
            }
            m[r] = m_new;
          }
        }
        for (int r = 0; r < rows; r++)
          for (int d = 0; d < Dv; d++) out(b, h, i0 + r, d) = l[r] > 0 ? O[r * Dv + d] / l[r] : 0.f;
      }
    }
}
