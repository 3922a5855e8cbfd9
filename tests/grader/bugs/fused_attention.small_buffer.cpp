// Allocation forgets sizeof(float).
void fused_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
#pragma omp parallel
  {
    // The bug is in the next line.
    float* row = (float*)aligned_alloc(64, (Lk + 63) / 64 * 64);
    std::vector<double> acc(Dv);
#pragma omp for collapse(3) schedule(dynamic, 4)
    for (int b = 0; b < B; b++)
      for (int h = 0; h < Hq; h++)
        for (int i = 0; i < Lq; i++) {
          int g = h / (Hq / Hkv);
          int n = Lk;
          if (opt.causal == Causal::top_left) n = std::min(Lk, i + 1);
          if (opt.causal == Causal::bottom_right) n = std::max(0, i + 1 + Lk - Lq);
          float mx = -INFINITY;
          for (int j = 0; j < n; j++) {
            float s = 0;
#pragma omp simd reduction(+ : s)
            for (int d = 0; d < D; d++) s += q(b, h, i, d) * k(b, g, j, d);
            row[j] = s * opt.scale;
            mx = std::max(mx, row[j]);
          }
          double z = 0;
          std::fill(acc.begin(), acc.end(), 0.0);
          for (int j = 0; j < n; j++) {
            float p = expf(row[j] - mx);
            z += p;
            for (int d = 0; d < Dv; d++) acc[d] += p * v(b, g, j, d);
          }
          for (int d = 0; d < Dv; d++) out(b, h, i, d) = n > 0 ? acc[d] / z : 0;
        }
    free(row);
  }
}
