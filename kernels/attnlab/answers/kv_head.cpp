// The key and value head that query head h reads. Hkv divides Hq, and neighbouring query heads
// share a KV head.
int64_t kv_head(int64_t h, int64_t Hq, int64_t Hkv) {
  // BEGIN SOLUTION
  const int64_t group_size = Hq / Hkv;
  return h / group_size;
  // END SOLUTION
}
