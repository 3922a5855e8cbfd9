// Chunk rounds down, so tail keys are dropped.
#include <attnlab/narrow.h>
struct Partial {
  float m = -INFINITY, l = 0;
  std::vector<float> o;
};
template <class T>
void decode_attention(View3<const float> q, View4<const T> k, View4<const T> v, View3<float> out,
                      View2<float> lse, Options opt) {
  const int B = q.shape[0], Hq = q.shape[1], D = q.shape[2];
  const int Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const int G = Hq / Hkv, splits = omp_get_max_threads();
  // The bug is in the next line.
  const int chunk = Lk / splits;
  for (int b = 0; b < B; b++)
    for (int kv = 0; kv < Hkv; kv++) {
      std::vector<Partial> parts(splits * G);
#pragma omp parallel for
      for (int s = 0; s < splits; s++) {
        for (int g = 0; g < G; g++) parts[s * G + g].o.assign(Dv, 0.f);
        const int end = std::min(Lk, (s + 1) * chunk);
        for (int j = s * chunk; j < end; j++)
          for (int g = 0; g < G; g++) {
            Partial& p = parts[s * G + g];
            float x = 0;
            for (int d = 0; d < D; d++) x += q(b, kv * G + g, d) * float(k(b, kv, j, d));
            x *= opt.scale;
            float m_new = std::max(p.m, x);
            float alpha = expf(p.m - m_new), w = expf(x - m_new);
            p.l = p.l * alpha + w;
            for (int d = 0; d < Dv; d++) p.o[d] = p.o[d] * alpha + w * float(v(b, kv, j, d));
            p.m = m_new;
          }
      }
      for (int g = 0; g < G; g++) {
        const int h = kv * G + g;
        float M = -INFINITY, L = 0;
        for (int s = 0; s < splits; s++) M = std::max(M, parts[s * G + g].m);
        for (int d = 0; d < Dv; d++) out(b, h, d) = 0;
        for (int s = 0; s < splits; s++) {
          const Partial& p = parts[s * G + g];
          if (p.l == 0) continue;
          float w = expf(p.m - M);
          L += w * p.l;
          for (int d = 0; d < Dv; d++) out(b, h, d) += w * p.o[d];
        }
        if (L > 0)
          for (int d = 0; d < Dv; d++) out(b, h, d) /= L;
        lse(b, h) = M + logf(L);
      }
    }
}
INSTANTIATE(decode_attention, float, float16, bfloat16);
