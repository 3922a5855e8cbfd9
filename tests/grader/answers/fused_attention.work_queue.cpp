// Threads take rows from an atomic counter.
static void one_row(View4<const float> q, View4<const float> k, View4<const float> v,
                    View4<float> out, Options opt, int64_t t) {
  const int Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3], Hkv = k.shape[1], Lk = k.shape[2],
            Dv = v.shape[3];
  int i = t % Lq, h = t / Lq % Hq, b = t / Lq / Hq, g = h / (Hq / Hkv);
  int n = opt.causal == Causal::none
              ? Lk
              : std::clamp(i + 1 + (opt.causal == Causal::bottom_right ? Lk - Lq : 0), 0, Lk);
  std::vector<float> row(Lk);
  float mx = -INFINITY, z = 0;
  for (int j = 0; j < n; j++) {
    float s = 0;
    for (int d = 0; d < D; d++) s += q(b, h, i, d) * k(b, g, j, d);
    mx = std::max(mx, row[j] = s * opt.scale);
  }
  for (int j = 0; j < n; j++) z += row[j] = expf(row[j] - mx);
  for (int d = 0; d < Dv; d++) {
    float a = 0;
    for (int j = 0; j < n; j++) a += row[j] * v(b, g, j, d);
    out(b, h, i, d) = n ? a / z : 0;
  }
}
void fused_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int64_t N = q.shape[0] * q.shape[1] * q.shape[2];
  int64_t next = 0;
#pragma omp parallel
  for (;;) {
    int64_t t;
#pragma omp atomic capture
    t = next++;
    if (t >= N) break;
    one_row(q, k, v, out, opt, t);
  }
}
