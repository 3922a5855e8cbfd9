// The FLOPs of attention's two products, with a multiply and an add counted as one each.
// If causal, only the pairs with j <= i count. The softmax is left out.
int64_t count_flops(int64_t B, int64_t Hq, int64_t Lq, int64_t Lk, int64_t D, int64_t Dv,
                    bool causal) {
  // BEGIN SOLUTION
  // Under the mask the first queries see 1, 2, 3, ... keys, and any after the Lk-th see them all.
  const int64_t side = std::min(Lq, Lk);
  const int64_t pairs = causal ? side * (side + 1) / 2 + (Lq - side) * Lk : Lq * Lk;
  return B * Hq * pairs * 2 * (D + Dv);
  // END SOLUTION
}
