// Softmax sum is uninitialised.
void blocked_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                       View4<float> probs, View4<float> out, Options opt) {
  const int B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const int BM = opt.tile_q, BN = opt.tile_k;
  auto visible = [&](int i) {
    if (opt.causal == Causal::none) return Lk;
    int off = opt.causal == Causal::bottom_right ? Lk - Lq : 0;
    return std::clamp(i + off + 1, 0, Lk);
  };
  for (int b = 0; b < B; b++)
    for (int h = 0; h < Hq; h++) {
      auto Q = q[b][h];
      auto K = k[b][h / (Hq / Hkv)];
      auto V = v[b][h / (Hq / Hkv)];
      auto P = probs[b][h];
      auto O = out[b][h];
      for (int m0 = 0; m0 < Lq; m0 += BM)
        for (int n0 = 0; n0 < Lk; n0 += BN)
          for (int i = m0; i < std::min(m0 + BM, Lq); i++)
            for (int j = n0; j < std::min(n0 + BN, Lk); j++) {
              float s = 0;
              for (int d = 0; d < D; d++) s += Q(i, d) * K(j, d);
              P(i, j) = j < visible(i) ? s * opt.scale : -INFINITY;
            }
      for (int i = 0; i < Lq; i++) {
        // The bug is in the next line.
        float mx = -INFINITY, z;
        for (int j = 0; j < Lk; j++) mx = fmaxf(mx, P(i, j));
        for (int j = 0; j < Lk; j++) {
          P(i, j) = mx == -INFINITY ? 0.f : expf(P(i, j) - mx);
          z += P(i, j);
        }
        if (z > 0)
          for (int j = 0; j < Lk; j++) P(i, j) /= z;
        for (int d = 0; d < Dv; d++) O(i, d) = 0;
      }
      for (int m0 = 0; m0 < Lq; m0 += BM)
        for (int n0 = 0; n0 < Lk; n0 += BN)
          for (int i = m0; i < std::min(m0 + BM, Lq); i++)
            for (int d = 0; d < Dv; d++) {
              float acc = 0;
              for (int j = n0; j < std::min(n0 + BN, Lk); j++) acc += P(i, j) * V(j, d);
              O(i, d) += acc;
            }
    }
}
