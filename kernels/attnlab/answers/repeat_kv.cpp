// Gives every query head its own copy of the KV head that it reads.
//   kv [B, Hkv, L, D]   out [B, Hq, L, D]
void repeat_kv(View4<const float> kv, View4<float> out) {
  const int64_t B = out.shape[0], Hq = out.shape[1], L = out.shape[2], D = out.shape[3];
  const int64_t Hkv = kv.shape[1];
  // BEGIN SOLUTION
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h = 0; h < Hq; ++h) {
      const int64_t h_kv = h / (Hq / Hkv);
      for (int64_t i = 0; i < L; ++i) {
        for (int64_t d = 0; d < D; ++d) out(b, h, i, d) = kv(b, h_kv, i, d);
      }
    }
  }
  // END SOLUTION
}
