// No online softmax: every score is computed twice.
void flash_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3], Hkv = k.shape[1],
            Lk = k.shape[2], Dv = v.shape[3];
  for (int b = 0; b < B; b++)
    for (int h = 0; h < Hq; h++)
      for (int i0 = 0; i0 < Lq; i0 += 8) {
        const int g = h / (Hq / Hkv), i1 = std::min(Lq, i0 + 8);
        auto sees = [&](int i, int j) {
          return opt.causal == Causal::none ||
                 j <= i + (opt.causal == Causal::bottom_right ? Lk - Lq : 0);
        };
        auto score = [&](int i, int j) {
          float s = 0;
          for (int d = 0; d < D; d++) s += q(b, h, i, d) * k(b, g, j, d);
          return s * opt.scale;
        };
        float m[8], l[8] = {};
        std::fill_n(m, 8, -INFINITY);
        for (int j = 0; j < Lk; j++)
          for (int i = i0; i < i1; i++)
            if (sees(i, j)) m[i - i0] = std::max(m[i - i0], score(i, j));
        for (int i = i0; i < i1; i++)
          for (int d = 0; d < Dv; d++) out(b, h, i, d) = 0;
        for (int j = 0; j < Lk; j++)
          for (int i = i0; i < i1; i++)
            if (sees(i, j)) {
              float p = expf(score(i, j) - m[i - i0]);
              l[i - i0] += p;
              for (int d = 0; d < Dv; d++) out(b, h, i, d) += p * v(b, g, j, d);
            }
        for (int i = i0; i < i1; i++)
          if (l[i - i0] > 0)
            for (int d = 0; d < Dv; d++) out(b, h, i, d) /= l[i - i0];
      }
}
