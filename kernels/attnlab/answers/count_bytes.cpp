// The least traffic that attention can have: every element of q, k, v and out crosses once.
//   q [B, Hq, Lq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Lq, Dv], all float32
int64_t count_bytes(int64_t B, int64_t Hq, int64_t Hkv, int64_t Lq, int64_t Lk, int64_t D,
                    int64_t Dv) {
  // BEGIN SOLUTION
  const int64_t q_and_out = B * Hq * Lq * (D + Dv);
  const int64_t k_and_v = B * Hkv * Lk * (D + Dv);
  return 4 * (q_and_out + k_and_v);
  // END SOLUTION
}
