// FlashAttention-2's way: one pass, a task for each tile of keys, and atomics for dq.
void flash_backward(View4<const float> q, View4<const float> k, View4<const float> v,
                    View4<const float> out, View3<const float> lse, View4<const float> d_out,
                    View4<float> dq, View4<float> dk, View4<float> dv, Options opt) {
  constexpr int Bc = 16;
  const int B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3], tiles = (Lk + Bc - 1) / Bc;
  const int shift = opt.causal == Causal::none ? Lk : opt.causal == Causal::top_left ? 0 : Lk - Lq;
  std::vector<float> delta(B * Hq * Lq);
#pragma omp parallel for
  for (int row = 0; row < B * Hq * Lq; ++row) {
    const int b = row / Lq / Hq, h = row / Lq % Hq, i = row % Lq;
    for (int d = 0; d < Dv; ++d) delta[row] += d_out(b, h, i, d) * out(b, h, i, d);
    for (int d = 0; d < D; ++d) dq(b, h, i, d) = 0;
  }
#pragma omp parallel for
  for (int task = 0; task < B * Hkv * tiles; ++task) {
    const int b = task / tiles / Hkv, g = task / tiles % Hkv, j0 = task % tiles * Bc;
    const auto k_bh = k[b][g], v_bh = v[b][g];
    std::vector<double> dk_sum(Bc * D), dv_sum(Bc * Dv);
    for (int h = g * Hq / Hkv; h < (g + 1) * Hq / Hkv; ++h) {
      for (int i = std::max(j0 - shift, 0); i < Lq; ++i) {
        float ds[Bc];
        for (int t = 0, j = j0; t < Bc && j < Lk && j <= i + shift; ++t, ++j) {
          float s = 0, dp = 0;
          for (int d = 0; d < D; ++d) s += opt.scale * q(b, h, i, d) * k_bh(j, d);
          for (int d = 0; d < Dv; ++d) dp += d_out(b, h, i, d) * v_bh(j, d);
          const float p = exp2f((s - lse(b, h, i)) * 1.44269504f);
          ds[t] = p * (dp - delta[(b * Hq + h) * Lq + i]) * opt.scale;
          for (int d = 0; d < Dv; ++d) dv_sum[t * Dv + d] += p * d_out(b, h, i, d);
          for (int d = 0; d < D; ++d) {
            dk_sum[t * D + d] += ds[t] * q(b, h, i, d);
#pragma omp atomic
            dq(b, h, i, d) += ds[t] * k_bh(j, d);
          }
        }
      }
    }
    for (int j = j0; j < std::min(j0 + Bc, Lk); ++j) {
      for (int d = 0; d < D; ++d) dk(b, g, j, d) = dk_sum[(j - j0) * D + d];
      for (int d = 0; d < Dv; ++d) dv(b, g, j, d) = dv_sum[(j - j0) * Dv + d];
    }
  }
}
